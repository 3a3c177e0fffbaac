#ifndef RANKFOLD_CORE_DATA_LABEL_CHECKS_H_
#define RANKFOLD_CORE_DATA_LABEL_CHECKS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

struct LabelUse {
  // Of its first row, such as "train.csv, line 3".
  std::string place;
  int64_t rows = 0;
};
using LabelUses = std::map<std::string, LabelUse>;

// Whether the labels are 0, 1, 2 and so on, and the -1 with which Hugging Face
// marks a row that has none.
bool MinusOneMeansNoLabel(const LabelUses& labels);

// Refuses labels that may not be classes, unless `data.labels` says so.
absl::Status CheckLabels(const LabelUses& labels, const v1::DataSpec& data);

// Of labels that have only one row.
std::optional<std::string> RareLabelWarning(const LabelUses& labels);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_LABEL_CHECKS_H_
