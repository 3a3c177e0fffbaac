#ifndef RANKFOLD_CORE_DATA_LABEL_WARNINGS_H_
#define RANKFOLD_CORE_DATA_LABEL_WARNINGS_H_

#include <string>
#include <vector>

#include "core/data/corpus.h"

namespace rankfold {

// Sentences about labels that are probably mistakes: a marker for a missing
// value, a second spelling, or a class of a single row. They might be meant, so
// they are trained on.
std::vector<std::string> LabelWarnings(const Corpus& corpus);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_LABEL_WARNINGS_H_
