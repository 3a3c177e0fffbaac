#ifndef RANKFOLD_CORE_DATA_CORPUS_BUILDER_H_
#define RANKFOLD_CORE_DATA_CORPUS_BUILDER_H_

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/data/disk_array.h"
#include "core/data/task_data.h"

namespace rankfold {

// Raise this with any change to how files become tokens, so that what was
// cached before is not used.
inline constexpr int kReaderVersion = 3;

// Reads, checks and tokenises every row, and passes the corpus's file to
// `write`. Memory does not grow with the rows. `spec` has been through
// ResolveSpec, and `pretrained` may be null.
absl::Status BuildCorpus(
    const TaskData& task, const v1::JobSpec& spec, const InputPaths& paths,
    const Pretrained* pretrained, const Scratch& scratch,
    absl::FunctionRef<absl::Status(std::string_view)> write);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_CORPUS_BUILDER_H_
