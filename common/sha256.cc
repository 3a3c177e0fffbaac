#include "common/sha256.h"

#include <openssl/evp.h>
#include <openssl/rand.h>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "common/files.h"
#include "common/status.h"

namespace rankfold {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  CHECK_EQ(EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr), 1);
}

void Sha256::Update(std::string_view bytes) {
  CHECK_EQ(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()), 1);
}

std::string Sha256::Finish() {
  std::string digest(32, '\0');
  auto* bytes = reinterpret_cast<unsigned char*>(digest.data());
  CHECK_EQ(EVP_DigestFinal_ex(context_.get(), bytes, nullptr), 1);
  return absl::BytesToHexString(digest);
}

std::string Sha256Of(std::string_view bytes) {
  Sha256 hash;
  hash.Update(bytes);
  return hash.Finish();
}

absl::StatusOr<std::string> Sha256OfFile(const std::filesystem::path& path) {
  Sha256 hash;
  RETURN_IF_ERROR(ReadChunks(path, 0, [&](std::string_view chunk) {
    hash.Update(chunk);
    return absl::OkStatus();
  }));
  return hash.Finish();
}

bool IsSha256(std::string_view text) {
  return text.size() == 64 &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string RandomHex(int bytes) {
  std::string random(bytes, '\0');
  CHECK_EQ(RAND_bytes(reinterpret_cast<unsigned char*>(random.data()), bytes),
           1);
  return absl::BytesToHexString(random);
}

}  // namespace rankfold
