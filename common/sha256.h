#ifndef RANKFOLD_COMMON_SHA256_H_
#define RANKFOLD_COMMON_SHA256_H_

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

struct evp_md_ctx_st;

namespace rankfold {

// Digests are 64 lower-case hexadecimal digits.
class Sha256 {
 public:
  Sha256();
  void Update(std::string_view bytes);
  // Call once.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string Sha256Of(std::string_view bytes);
absl::StatusOr<std::string> Sha256OfFile(const std::filesystem::path& path);
bool IsSha256(std::string_view text);

// `bytes` unguessable bytes, in hexadecimal.
std::string RandomHex(int bytes);

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_SHA256_H_
