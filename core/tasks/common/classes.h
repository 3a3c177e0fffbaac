// What the tasks have in common whose answers are classes.

#ifndef RANKFOLD_CORE_TASKS_COMMON_CLASSES_H_
#define RANKFOLD_CORE_TASKS_COMMON_CLASSES_H_

#include <span>
#include <string>
#include <vector>

#include "core/tasks/task.h"

namespace rankfold {

// The model's labels, in the order of its outputs. Those of a pretrained `head`
// are kept if they cover those `seen` in the file, which may name them in
// another case or by their numbers, and in any job that does not train.
absl::StatusOr<std::vector<std::string>> ChooseClasses(
    const v1::JobSpec& spec, const std::vector<std::string>& seen,
    const std::vector<std::string>& head);

// The same for a head that gives one label out of several. Without
// `from_head`, there is none.
absl::StatusOr<std::vector<std::string>> ChooseClasses(
    const EncoderSources& sources, bool from_head = true);

// The names of the outputs of the model's head, if that is one for `task`.
std::vector<std::string> OutputsFor(const Task& task,
                                    const StoredConfig& stored);

// Puts them in `info`. Too few or too many can only be a pretrained head's.
absl::Status SetClasses(const std::vector<std::string>& classes, size_t most,
                        internal::CorpusInfo& info);

bool HasSameClasses(const std::vector<std::string>& head, const v1::Plan& plan);

void PackClasses(std::span<const Example> examples, PackedBatch& batch);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_COMMON_CLASSES_H_
