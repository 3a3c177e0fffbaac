#ifndef RANKFOLD_COMMON_SPEC_FILES_H_
#define RANKFOLD_COMMON_SPEC_FILES_H_

#include <string>
#include <vector>

#include "rankfold/v1/spec.pb.h"

namespace rankfold {

inline constexpr int64_t kMaxInputBytes = int64_t{16} << 30;

// The last of a model's files to be written. It lists the others.
inline constexpr char kResultFile[] = "result.json";

struct SpecFile {
  // Such as "data.train".
  std::string field;
  std::string name;
};

// The files that a spec names.
inline std::vector<SpecFile> FilesOf(const v1::JobSpec& spec) {
  std::vector<SpecFile> files = {{"data.train", spec.data().train()},
                                 {"data.eval", spec.data().eval()},
                                 {"data.tokenizer", spec.data().tokenizer()}};
  std::erase_if(files, [](const SpecFile& file) { return file.name.empty(); });
  return files;
}

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_SPEC_FILES_H_
