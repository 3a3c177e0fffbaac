#ifndef RANKFOLD_CORE_TASKS_MULTI_LABEL_CLASSIFICATION_LABEL_SET_H_
#define RANKFOLD_CORE_TASKS_MULTI_LABEL_CLASSIFICATION_LABEL_SET_H_

#include <optional>
#include <span>

#include "core/data/corpus.h"

namespace rankfold {

// A row's targets are the number of its labels, and then those. An unlabelled
// row has -1 for the number.
inline std::optional<std::span<const int32_t>> LabelSetOf(const Corpus& corpus,
                                                          const Example& row) {
  const int32_t count = corpus.TargetsOf(row, 1)[0];
  if (count < 0) return std::nullopt;
  return corpus.TargetsOf(row, 1 + count).subspan(1);
}

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_MULTI_LABEL_CLASSIFICATION_LABEL_SET_H_
