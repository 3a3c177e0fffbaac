#include "server/api/job_listing.h"

#include <algorithm>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/errors.h"
#include "common/eval_metrics.h"
#include "common/json.h"
#include "common/sha256.h"
#include "common/status.h"

namespace rankfold {
namespace {

constexpr int kDefaultPage = 50;
constexpr int kLargestPage = 200;
// Well under the 4 MiB that clients accept.
constexpr size_t kPageBytes = 2 << 20;

absl::Status BadRequest(std::string_view field, std::string_view problem) {
  return FieldError(field, problem, "INVALID_REQUEST");
}

// Starts each page token, so that one is good only for the same filters.
std::string FilterMark(v1::ListJobsRequest request) {
  request.clear_page_size();
  request.clear_page_token();
  return Sha256Of(StableBytes(request)).substr(0, 8);
}

absl::StatusOr<int64_t> StartOf(const v1::ListJobsRequest& request) {
  int64_t before = std::numeric_limits<int64_t>::max();
  if (request.page_token().empty()) return before;
  std::string decoded;
  if (absl::WebSafeBase64Unescape(request.page_token(), &decoded)) {
    std::string_view token = decoded;
    if (absl::ConsumePrefix(&token, FilterMark(request)) &&
        absl::SimpleAtoi(token, &before)) {
      return before;
    }
  }
  return BadRequest(
      "page_token",
      "pass the previous page's next_page_token, with the same filters");
}

absl::StatusOr<JobStore::Filter> FilterOf(const v1::ListJobsRequest& request) {
  if (request.labels_size() > 16) {
    return BadRequest("labels", "give at most 16");
  }
  JobStore::Filter filter{
      .owner = request.owner(),
      .labels = {request.labels().begin(), request.labels().end()}};
  for (const int state : request.states()) {
    if (state == v1::Job::STATE_UNSPECIFIED || !v1::Job::State_IsValid(state)) {
      return BadRequest(
          "states", absl::StrCat(state, " is no state; choose from Job.State"));
    }
    filter.states.insert(static_cast<v1::Job::State>(state));
  }
  return filter;
}

// Leaves out the parts that grow with the model and the labels.
v1::Job Summarize(v1::Job job) {
  job.mutable_plan()->clear_layers();
  job.mutable_plan()->clear_teacher();
  job.mutable_plan()->mutable_data()->clear_labels();
  job.mutable_plan()->mutable_data()->clear_label_counts();
  job.mutable_plan()->clear_lineage();
  job.mutable_plan()->clear_changed_defaults();
  job.clear_kept_checkpoints();
  if (job.has_result()) {
    job.mutable_result()->clear_ranks();
    job.mutable_result()->clear_lineage();
    job.mutable_result()->clear_model_card();
  }
  if (job.result().has_eval()) {
    ClearDetails(*job.mutable_result()->mutable_eval());
  }
  return job;
}

}  // namespace

absl::StatusOr<v1::ListJobsResponse> ListPage(
    JobStore& jobs, const v1::ListJobsRequest& request) {
  if (request.page_size() < 0) {
    return BadRequest("page_size", "is negative; use 0 for the default");
  }
  const int size = request.page_size() == 0
                       ? kDefaultPage
                       : std::min(request.page_size(), kLargestPage);
  ASSIGN_OR_RETURN(const JobStore::Filter filter, FilterOf(request));
  ASSIGN_OR_RETURN(const int64_t before, StartOf(request));
  ASSIGN_OR_RETURN(const auto listed, jobs.List(filter, before, size + 1));
  v1::ListJobsResponse page;
  size_t bytes = 0;
  for (int i = 0; i < std::ssize(listed); ++i) {
    if (i == size || bytes >= kPageBytes) {
      page.set_next_page_token(absl::WebSafeBase64Escape(
          absl::StrCat(FilterMark(request), listed[i - 1].number)));
      break;
    }
    const absl::StatusOr<JobRecord> record = jobs.Find(listed[i].job_id);
    // It may have changed, or have been deleted, since.
    if (absl::IsNotFound(record.status())) continue;
    RETURN_IF_ERROR(record.status());
    if (!filter.states.empty() &&
        !filter.states.contains(record->job().state())) {
      continue;
    }
    bytes += (*page.add_jobs() = Summarize(record->job())).ByteSizeLong();
  }
  return page;
}

}  // namespace rankfold
