#ifndef RANKFOLD_TESTS_SUPPORT_CHECKS_H_
#define RANKFOLD_TESTS_SUPPORT_CHECKS_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "common/files.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"

namespace rankfold {

template <typename T>
T Must(absl::StatusOr<T> result) {
  CHECK_OK(result.status());
  return *std::move(result);
}

template <typename Message>
Message FromText(std::string_view text) {
  Message message;
  CHECK(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER_P(FailsWith, text, std::string("fails with ") + text) {
  const absl::Status status = StatusOf(arg);
  *result_listener << status;
  return !status.ok() && status.message().find(text) != std::string_view::npos;
}

// A directory for one test.
class Folder {
 public:
  const std::filesystem::path& path() const { return directory_.path(); }

  std::filesystem::path Write(const std::string& name,
                              std::string_view content) const {
    CHECK_OK(Must(Descriptor::Create(path() / name)).Write(content));
    return path() / name;
  }

 private:
  ScratchDirectory directory_ =
      Must(ScratchDirectory::Create(testing::TempDir(), "rankfold-test-"));
};

}  // namespace rankfold

#endif  // RANKFOLD_TESTS_SUPPORT_CHECKS_H_
