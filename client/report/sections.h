// The parts of a report about one job's data and result, as HTML. Each is empty
// if the job has nothing of its kind.

#ifndef RANKFOLD_CLIENT_REPORT_SECTIONS_H_
#define RANKFOLD_CLIENT_REPORT_SECTIONS_H_

#include <string>

#include "rankfold/v1/job.pb.h"

namespace rankfold {

std::string DataSection(const v1::Plan& plan);

// What the model is made from.
std::string LineageSection(const v1::Lineage& lineage);

// The model beside its baseline, its teacher and its own earlier forms.
std::string ComparisonSection(const v1::Result& result);

// Each class's figures, the confusion matrix and the worst mistakes.
std::string ClassSections(const v1::Result& result);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_REPORT_SECTIONS_H_
