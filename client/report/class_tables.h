// Tables of a classifier's figures, for the terminal and the report. Each
// starts with its headings, and is empty if there is nothing to show.

#ifndef RANKFOLD_CLIENT_REPORT_CLASS_TABLES_H_
#define RANKFOLD_CLIENT_REPORT_CLASS_TABLES_H_

#include <string>
#include <vector>

#include "rankfold/v1/job.pb.h"

namespace rankfold {

using Table = std::vector<std::vector<std::string>>;

// Of many labels, only the commonest and the rarest.
Table LabelCountTable(const v1::DataSummary& data);

Table ClassTable(const v1::Evaluation& evaluation);

// With more than `widest` labels, it lists the commonest confusions instead.
Table ConfusionTable(const v1::Evaluation& evaluation, int widest);

Table MistakeTable(const v1::Evaluation& evaluation);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_REPORT_CLASS_TABLES_H_
