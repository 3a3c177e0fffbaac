#ifndef RANKFOLD_CLIENT_HUB_H_
#define RANKFOLD_CLIENT_HUB_H_

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/http.h"

namespace rankfold {

using Notify = std::function<void(const std::string&)>;

// One model on Hugging Face's hub. It shares the cache of `huggingface_hub`,
// and uses that alone when the hub is out of reach.
class HubModel {
 public:
  // NAME or OWNER/NAME, and optionally @REVISION.
  static bool IsName(std::string_view name);

  // Settles on one commit, so that all files come from it.
  static absl::StatusOr<HubModel> Open(const std::string& name, Notify notify);

  const std::string& commit() const { return commit_; }

  // Where the file is in the cache, or nothing if the model has no such file.
  absl::StatusOr<std::optional<std::filesystem::path>> Get(
      const std::string& file) const;

 private:
  absl::Status Fault(std::string_view problem,
                     std::string_view reason = "MODEL_NOT_FOUND") const;
  absl::StatusOr<HttpResponse> Request(const std::string& revision,
                                       const std::string& file,
                                       const Descriptor* into = nullptr) const;
  absl::Status Download(const std::string& file, const std::string& tag,
                        const std::filesystem::path& blob) const;

  std::string repository_, token_, commit_;
  std::filesystem::path folder_;
  bool offline_ = false;
  // Whether that is for want of an answer, and not by choice.
  bool unreachable_ = false;
  Notify notify_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_HUB_H_
