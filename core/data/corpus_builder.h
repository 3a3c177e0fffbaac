#ifndef RANKFOLD_CORE_DATA_CORPUS_BUILDER_H_
#define RANKFOLD_CORE_DATA_CORPUS_BUILDER_H_

#include <functional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/data/disk_array.h"
#include "core/data/task_data.h"

namespace rankfold {

// Raise this with any change to how files become tokens, so that what was
// cached before is not used.
inline constexpr int kReaderVersion = 7;

struct CorpusSources {
  const TaskData& task;
  // It has been through ResolveSpec.
  const v1::JobSpec& spec;
  const InputPaths& paths;
  // May be null.
  const Pretrained* pretrained = nullptr;
  // That of the model which the job starts from, even in its teacher's corpus.
  internal::HoldOut hold_out;
  // If set, is asked now and then whether to go on.
  std::function<absl::Status()> check_cancelled;
};

// Reads, checks and tokenises every row, and passes the corpus's file to
// `write`. Its memory has a bound, however many rows there are.
absl::Status BuildCorpus(
    const CorpusSources& sources, const Scratch& scratch,
    absl::FunctionRef<absl::Status(std::string_view)> write);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_CORPUS_BUILDER_H_
