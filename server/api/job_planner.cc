#include "server/api/job_planner.h"

#include <malloc.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/sha256.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/corpus.h"
#include "core/plan/planner.h"
#include "core/plan/spec.h"

namespace rankfold {

std::string Fingerprint(const v1::JobSpec& spec, const InputHashes& inputs) {
  // A spec has no map, so its encoding is always the same.
  std::string text = Sha256Of(spec.SerializeAsString());
  for (const auto& [field, name] : FilesOf(spec)) {
    const auto found = inputs.find(name);
    absl::StrAppend(&text, " ", found == inputs.end() ? "" : found->second);
  }
  return Sha256Of(text);
}

absl::StatusOr<PlannedJob> JobPlanner::Plan(const v1::JobSpec& spec,
                                            const InputHashes& inputs) {
  ASSIGN_OR_RETURN(
      v1::JobSpec resolved,
      ResolveSpec(spec, {machine_.default_threads, machine_.gpu_bytes > 0}));
  if (OnGpu(resolved) && machine_.gpu_bytes == 0) {
    return FieldError(
        "resources.device",
        absl::StrCat("the server has no GPU to use (", machine_.why_no_gpu,
                     "); choose cpu or auto"),
        "NO_GPU");
  }
  PlannedJob job;
  InputPaths paths;
  for (const auto& [field, name] : FilesOf(spec)) {
    if (!inputs.contains(name)) {
      return FieldError(field,
                        absl::StrCat(Quote(name), " is not in `inputs`; ",
                                     "upload it and add its SHA-256"));
    }
    const absl::StatusOr<v1::File> file = files_.Find(inputs.at(name));
    if (!file.ok()) {
      return FieldError(field, file.status().message(),
                        ReasonOf(file.status()));
    }
    job.inputs[name] = file->sha256();
    paths[name] = files_.PathOf(*file);
  }

  readers_.acquire();
  const absl::Cleanup release = [this] {
    malloc_trim(0);
    readers_.release();
  };
  ASSIGN_OR_RETURN(const ResolvedData data, ResolveData(resolved, paths));
  *resolved.mutable_data() = data.data;
  ASSIGN_OR_RETURN(const Corpus corpus,
                   LoadCorpus(resolved, paths, data.vocabulary));
  ASSIGN_OR_RETURN(job.plan, MakePlan(resolved, corpus.summary));
  RETURN_IF_ERROR(FitToMachine(job.plan));
  for (const std::string& warning : corpus.warnings) {
    job.plan.add_warnings(warning);
  }
  job.vocabulary = FormatVocabulary(data.vocabulary);
  return job;
}

absl::Status JobPlanner::FitToMachine(v1::Plan& plan) const {
  const bool gpu = OnGpu(plan.spec());
  const int64_t available = gpu ? machine_.gpu_bytes : machine_.memory_bytes;
  if (plan.estimated_memory_bytes() > available) {
    return Error(
        absl::StatusCode::kFailedPrecondition, "MEMORY_ESTIMATE_EXCEEDS_DEVICE",
        absl::StrCat(
            "the job needs about ", FormatBytes(plan.estimated_memory_bytes()),
            gpu ? ", and the largest GPU has " : ", and the server has ",
            FormatBytes(available),
            "; lower training.batch_size or data.max_length, or choose "
            "a smaller model"));
  }
  if (plan.spec().resources().threads() > machine_.cores) {
    plan.add_warnings(absl::StrCat(
        "resources.threads is more than the server's ", machine_.cores,
        " cores, which will slow the job. Lower it."));
  }
  return absl::OkStatus();
}

}  // namespace rankfold
