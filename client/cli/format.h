#ifndef RANKFOLD_CLIENT_CLI_FORMAT_H_
#define RANKFOLD_CLIENT_CLI_FORMAT_H_

#include <string>
#include <vector>

#include "client/report/class_tables.h"
#include "rankfold/v1/training_service.pb.h"

// Text for people. Programs should use --json.

namespace rankfold {

std::string Align(const Table& table);

// The figure by which such a model is usually judged, or "-".
std::string FormatQuality(const v1::Evaluation& evaluation);

// Each is one line, with no ending.
std::string FormatSize(const v1::ModelSize& size);
std::string FormatWaiting(const v1::Waiting& waiting);
std::string FormatGpuCheck(const v1::GpuCheck& check);
std::string FormatWarmStart(const v1::WarmStart& start);
std::string FormatEvaluation(const v1::Evaluation& evaluation);
// With the figures of each class, and the confusion matrix if it is small.
std::string FormatEvaluationInFull(const v1::Evaluation& evaluation);

// Of the precision and the low-rank method. It may be empty.
std::string FormatMethodFigures(const v1::Progress& progress);

struct ComparedJob {
  std::string method;
  v1::Job job;
};

// Each is whole lines.
std::string FormatComparison(const std::vector<ComparedJob>& jobs);
std::string FormatPlan(const v1::Plan& plan);
std::string FormatWarnings(
    const google::protobuf::RepeatedPtrField<std::string>& warnings);
std::string FormatJob(const v1::Job& job);
std::string FormatJobList(const v1::ListJobsResponse& list);

// What was found in the data, which columns are used, and any warnings.
std::string FormatData(const v1::Plan& plan);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_FORMAT_H_
