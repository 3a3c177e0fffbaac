#include "server/api/model_finder.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/adapter_base.h"
#include "common/errors.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"
#include "server/api/access.h"

namespace rankfold {
namespace {

constexpr char kPretrainedField[] = "model.pretrained";

// A name that stands for nothing is a fault of the spec.
absl::Status BlameName(const absl::Status& status) {
  if (!absl::IsNotFound(status) && ReasonOf(status) != "NO_RESULT") {
    return status;
  }
  return FieldError(kPretrainedField, status.message(), ReasonOf(status));
}

InputHashes ModelFilesOf(const v1::Result& result) {
  InputHashes files;
  for (const auto& [file, stored] : result.files()) {
    if (IsModelFile(file)) files[file] = stored.sha256();
  }
  return files;
}

}  // namespace

std::map<std::string, std::string> ModelInputs(const std::string& name,
                                               const InputHashes& inputs) {
  std::map<std::string, std::string> files;
  for (const auto& [key, sha256] : inputs) {
    std::string_view file = key;
    if (!name.empty() && absl::ConsumePrefix(&file, name + "/") &&
        IsModelFile(file)) {
      files.emplace(file, sha256);
    }
  }
  return files;
}

absl::StatusOr<JobRecord> ModelFinder::FindJob(const Caller& caller,
                                               const JobModel& name) const {
  absl::StatusOr<JobRecord> record = state_.jobs->Find(name.job_id);
  RETURN_IF_ERROR(BlameName(record.status()));
  RETURN_IF_ERROR(CheckReader(caller, record->job()));
  return record;
}

InputHashes ModelFinder::FilesOfResult(const Caller& caller,
                                       const std::string& name) const {
  const absl::StatusOr<JobModel> parsed =
      JobModel::Parse(name, kPretrainedField);
  if (!name.starts_with(kJobPrefix) || !parsed.ok()) return {};
  const absl::StatusOr<JobRecord> record = FindJob(caller, *parsed);
  if (!record.ok() || !parsed->IsResultOf(record->job())) return {};
  return ModelFilesOf(record->job().result());
}

absl::Status ModelFinder::AddStored(const std::string& file,
                                    const absl::StatusOr<HeldFile>& held,
                                    FoundModel& model) const {
  RETURN_IF_ERROR(BlameName(held.status()));
  model.hashes[file] = held->file.sha256();
  model.paths[file] = held->path;
  model.leases.push_back(held->lease);
  return absl::OkStatus();
}

absl::Status ModelFinder::AddSent(const PlanCall& call, const std::string& name,
                                  const InputHashes& inputs,
                                  FoundModel& model) const {
  for (const auto& [file, sha256] : ModelInputs(name, inputs)) {
    const std::string key = absl::StrCat(name, "/", file);
    model.inputs[key] = model.hashes[file] = sha256;
    if (const auto* sent = call.Find(key)) {
      model.paths[file] = *sent;
      continue;
    }
    const absl::StatusOr<HeldFile> held =
        FindUpload(state_, call.caller, sha256);
    if (!held.ok()) {
      return FieldError(kPretrainedField, held.status().message(),
                        ReasonOf(held.status()));
    }
    RETURN_IF_ERROR(AddStored(file, held, model));
  }
  return CompleteBase(call.caller, model);
}

absl::Status ModelFinder::CompleteBase(const Caller& caller,
                                       FoundModel& model) const {
  // Planning says what is wrong with the settings.
  const auto settings =
      Pretrained::OpenSettings(model.source.name(), model.paths);
  if (!settings.ok()) return absl::OkStatus();
  const std::optional<v1::ModelSource>& base = settings->config().base;
  const bool has_weights = std::ranges::any_of(
      model.paths, [](const auto& file) { return IsWeightsFile(file.first); });
  if (!base || !has_weights) return absl::OkStatus();
  InputHashes of_job = FilesOfResult(caller, base->name());
  for (const auto& [file, sha256] : base->weights()) {
    const std::string own = absl::StrCat(kBasePrefix, file);
    if (!model.paths.contains(own) && IsWeightsFile(file) &&
        of_job.contains(file) && of_job[file] == sha256) {
      RETURN_IF_ERROR(AddStored(own, state_.files->Find(sha256), model));
    }
    // The clients check what they send for one call.
    if (model.paths.contains(own) &&
        (model.hashes[own].empty() || model.hashes[own] == sha256)) {
      continue;
    }
    return settings->Fault(
        absl::StrCat("is an adapter whose base, ", Quote(base->name()),
                     ", is missing or has changed; ", kBaseRemedy));
  }
  return absl::OkStatus();
}

absl::Status ModelFinder::AddBaseOf(const JobRecord& record,
                                    FoundModel& model) const {
  for (const auto& [file, sha256] :
       record.job().plan().adapter().base().weights()) {
    RETURN_IF_ERROR(AddStored(absl::StrCat(kBasePrefix, file),
                              state_.files->Find(sha256), model));
  }
  return absl::OkStatus();
}

absl::Status ModelFinder::AddResult(const JobRecord& record,
                                    FoundModel& model) const {
  for (const auto& [file, sha256] : ModelFilesOf(record.job().result())) {
    RETURN_IF_ERROR(
        AddStored(file, FindOutput(state_, record.job(), sha256), model));
  }
  if (!model.paths.empty()) return AddBaseOf(record, model);
  return FieldError(kPretrainedField,
                    absl::StrCat(Quote(model.source.name()),
                                 " has no model; name a job that trains"),
                    "NO_RESULT");
}

absl::Status ModelFinder::AddCheckpoint(const PlanCall& call,
                                        const JobModel& name,
                                        FoundModel& model) const {
  ASSIGN_OR_RETURN(
      ScratchDirectory folder,
      ScratchDirectory::Create(
          call.files != nullptr ? call.files->directory : state_.scratch,
          "checkpoint-"));
  const auto written = checkpoints_.Write(call, name, folder.path());
  RETURN_IF_ERROR(BlameName(written.status()));
  model.source.set_name(JobModel{name.job_id, written->result.steps()}.Name());
  model.warnings.assign(written->result.warnings().begin(),
                        written->result.warnings().end());
  DiskQuotas::Claim claim(quotas_, call.caller.QuotaOwner());
  RETURN_IF_ERROR(
      claim.Grow(written->result.model_bytes(), written->result.model_bytes()));
  std::error_code ignored;
  for (const auto& entry :
       std::filesystem::directory_iterator(folder.path(), ignored)) {
    const std::string file = entry.path().filename();
    if (call.files != nullptr) {
      model.hashes[file] = "";
      model.paths[file] = entry.path();
      continue;
    }
    const auto copy =
        [&](FileStore::Append append) -> absl::StatusOr<std::string> {
      RETURN_IF_ERROR(ReadChunks(entry.path(), 0, append));
      return "";
    };
    RETURN_IF_ERROR(AddStored(file, state_.files->Add(copy), model));
  }
  // It goes with the call's other files.
  if (call.files != nullptr) folder.Keep();
  return AddBaseOf(written->record, model);
}

absl::StatusOr<FoundModel> ModelFinder::Find(const PlanCall& call,
                                             const std::string& name,
                                             const InputHashes& inputs) const {
  FoundModel model;
  model.source.set_name(name);
  bool lasts = true;
  if (name.starts_with(kJobPrefix)) {
    ASSIGN_OR_RETURN(const JobModel parsed,
                     JobModel::Parse(name, kPretrainedField));
    ASSIGN_OR_RETURN(const JobRecord record, FindJob(call.caller, parsed));
    lasts = parsed.IsResultOf(record.job());
    RETURN_IF_ERROR(lasts ? AddResult(record, model)
                          : AddCheckpoint(call, parsed, model));
  } else {
    RETURN_IF_ERROR(AddSent(call, name, inputs, model));
  }
  for (const auto& [file, sha256] : model.hashes) {
    if (file.ends_with(".safetensors")) {
      (*model.source.mutable_weights())[file] = sha256;
    }
  }
  const auto found = inputs.find(absl::StrCat(name, kOriginSuffix));
  const std::string origin = found == inputs.end() ? "" : found->second;
  if (!origin.starts_with('/')) model.source.set_revision(origin);
  if (!lasts) return model;
  v1::ModelSource& base = model.as_base.emplace(model.source);
  if (!origin.empty()) {
    base.set_name(origin.starts_with('/') ? origin
                                          : name.substr(0, name.find('@')));
  }
  return model;
}

}  // namespace rankfold
