#include "server/api/access.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/eval_metrics.h"
#include "common/job_model.h"
#include "common/log.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {

absl::Status CheckOwner(const Caller& caller, const v1::Job& job) {
  if (caller.ActsFor(job.owner())) return absl::OkStatus();
  return Error(absl::StatusCode::kPermissionDenied, "NOT_OWNER",
               absl::StrCat("job ", job.job_id(), " is not ", caller.name,
                            "'s; ask its owner or an admin"));
}

absl::Status AuthorizeAction(JobAction action, const Caller& caller,
                             const v1::Job& job) {
  RETURN_IF_ERROR(CheckOwner(caller, job));
  Log(Level::kInfo,
      absl::StrCat("a caller asked to ", VerbOf(action), " the job"),
      {{"job_id", job.job_id()}, {"caller", caller.name}});
  return absl::OkStatus();
}

absl::Status CheckReader(const Caller& caller, const v1::Job& job) {
  const bool shared =
      std::ranges::any_of(job.shared_with(), [&](const std::string& name) {
        return name == kEveryone || name == caller.name;
      });
  if (caller.ActsFor(job.owner()) || (shared && caller.role >= Role::kUser)) {
    return absl::OkStatus();
  }
  return Error(absl::StatusCode::kPermissionDenied, "NOT_OWNER",
               absl::StrCat("job ", job.job_id(), " is not ", caller.name,
                            "'s; ask its owner or an admin to share it"));
}

absl::StatusOr<std::set<std::string>> ReadersAfter(
    const v1::ShareJobRequest& request, const v1::Job& job,
    const Authenticator& authenticator) {
  constexpr size_t kMostReaders = 100;
  constexpr size_t kLongestName = 128;
  std::set<std::string> readers(job.shared_with().begin(),
                                job.shared_with().end());
  for (const std::string& name : request.remove()) {
    if (name == kEveryone) readers.clear();
    readers.erase(name);
    if (!readers.contains(kEveryone)) continue;
    return FieldError(
        "remove",
        absl::StrCat(
            "the job is shared with everyone, and so with ", Quote(name),
            " still; unshare it from all, and share it with the others"),
        "INVALID_REQUEST");
  }
  for (const std::string& name : request.add()) {
    if (name != kEveryone && (name.empty() || name.size() > kLongestName ||
                              !authenticator.HasAccess(name))) {
      return FieldError(
          "add",
          absl::StrCat(
              Quote(name),
              " is no user of this server, or only a viewer; check the name"),
          "INVALID_REQUEST");
    }
    readers.insert(name);
    if (readers.size() <= kMostReaders) continue;
    return FieldError("add",
                      absl::StrCat("a job has at most ", kMostReaders,
                                   " readers; share it with everyone"),
                      "INVALID_REQUEST");
  }
  return readers;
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
  // The base may be a path on its owner's machine.
  plan.clear_adapter();
  plan.clear_changed_defaults();
  plan.mutable_data()->clear_labels();
  plan.mutable_data()->clear_label_tokens();
  RedactSpec(*plan.mutable_spec());
}

}  // namespace

void Redact(const Caller& caller, v1::Job& job) {
  if (CheckReader(caller, job).ok()) return;
  job.clear_shared_with();
  v1::Plan& plan = *job.mutable_plan();
  RedactPlan(plan);
  if (plan.has_teacher()) RedactPlan(*plan.mutable_teacher());
  if (!job.has_result()) return;
  v1::Result& result = *job.mutable_result();
  RedactSpec(*result.mutable_spec());
  result.clear_model_card();
  if (result.has_eval()) ClearDetails(*result.mutable_eval());
}

}  // namespace rankfold
