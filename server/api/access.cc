#include "server/api/access.h"

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/eval_metrics.h"
#include "common/log.h"
#include "common/status.h"

namespace rankfold {

absl::Status CheckOwner(const Caller& caller, const v1::Job& job) {
  if (caller.ActsFor(job.owner())) return absl::OkStatus();
  return Error(absl::StatusCode::kPermissionDenied, "NOT_OWNER",
               absl::StrCat("job ", job.job_id(), " is not ", caller.name,
                            "'s; ask its owner or an admin"));
}

absl::StatusOr<HeldFile> FindUpload(const StateDirectory& state,
                                    const Caller& caller,
                                    const std::string& sha256) {
  RETURN_IF_ERROR(CheckSha256(sha256));
  ASSIGN_OR_RETURN(const bool own, state.jobs->IsUploader(sha256, caller.name));
  if (!own && caller.role != Role::kAdmin) return FileNotFound(sha256);
  ASSIGN_OR_RETURN(HeldFile held, state.files->Find(sha256));
  // An admin who finds another job's output will not upload it, so from now on
  // it has to be kept like an upload.
  if (!own) RETURN_IF_ERROR(state.jobs->AddUploader(sha256, caller.name));
  return held;
}

absl::StatusOr<HeldFile> FindOutput(const StateDirectory& state,
                                    const v1::Job& job,
                                    const std::string& sha256) {
  absl::StatusOr<HeldFile> held = state.files->Find(sha256);
  if (!absl::IsNotFound(held.status())) return held;
  ASSIGN_OR_RETURN(const JobRecord now, state.jobs->Find(job.job_id()));
  if (now.job().fingerprint() != job.fingerprint() || !now.job().has_result()) {
    return JobNotFound(job.job_id());
  }
  Log(Level::kError, "a file of a job is missing",
      {{"job_id", job.job_id()}, {"sha256", sha256}});
  return Error(
      absl::StatusCode::kDataLoss, "FILE_DAMAGED",
      absl::StrCat("the server has lost the file ", sha256, " of job ",
                   job.job_id(), "; restore it from a backup, or train again"));
}

namespace {

// A header may be a first row.
void RedactSpec(v1::JobSpec& spec) {
  v1::DataSpec& data = *spec.mutable_data();
  data.clear_text_columns();
  data.clear_label_column();
  data.clear_column_names();
  data.clear_numeric_columns();
  data.clear_categorical_columns();
  data.clear_labels();
  data.clear_missing_labels();
  data.clear_prompt();
  data.clear_label_words();
  data.clear_label_columns();
  spec.mutable_training()->clear_class_weights();
}

void RedactPlan(v1::Plan& plan) {
  plan.clear_warnings();
  plan.mutable_data()->clear_labels();
  plan.mutable_data()->clear_label_tokens();
  RedactSpec(*plan.mutable_spec());
}

}  // namespace

void Redact(const Caller& caller, v1::Job& job) {
  if (caller.ActsFor(job.owner())) return;
  v1::Plan& plan = *job.mutable_plan();
  RedactPlan(plan);
  if (plan.has_teacher()) RedactPlan(*plan.mutable_teacher());
  if (!job.has_result()) return;
  v1::Result& result = *job.mutable_result();
  RedactSpec(*result.mutable_spec());
  if (result.has_eval()) ClearDetails(*result.mutable_eval());
}

}  // namespace rankfold
