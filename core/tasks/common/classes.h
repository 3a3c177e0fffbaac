// What the tasks have in common that give each row one class.

#ifndef RANKFOLD_CORE_TASKS_COMMON_CLASSES_H_
#define RANKFOLD_CORE_TASKS_COMMON_CLASSES_H_

#include <span>
#include <string>
#include <vector>

#include "core/tasks/task.h"

namespace rankfold {

// The model's labels, in the order of its outputs. With `from_head`, those of a
// pretrained head are kept if they cover the training rows', which may
// name them in another case or by their numbers.
absl::StatusOr<std::vector<std::string>> ChooseClasses(
    const EncoderSources& sources, bool from_head = true);

// Puts them in `info`. Too few or too many can only be a pretrained head's.
absl::Status SetClasses(const std::vector<std::string>& classes, size_t most,
                        internal::CorpusInfo& info);

bool HasSameClasses(const StoredConfig& stored, const v1::Plan& plan);

void PackClasses(std::span<const Example> examples, PackedBatch& batch);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_COMMON_CLASSES_H_
