#include "server/api/job_planner.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/process.h"
#include "common/sha256.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"
#include "common/version.h"
#include "core/data/tokenizer_json.h"
#include "core/methods/registry.h"
#include "core/plan/adapter_plan.h"
#include "core/plan/alternatives.h"
#include "core/plan/changed_defaults.h"
#include "core/plan/data_defaults.h"
#include "core/plan/memory_estimate.h"
#include "core/plan/planned_model.h"
#include "core/plan/planner.h"
#include "core/plan/scheduling_spec.h"
#include "core/plan/shards.h"
#include "core/plan/spec.h"
#include "core/plan/teacher.h"
#include "core/plan/warm_start.h"
#include "core/tasks/registry.h"
#include "server/api/access.h"

namespace rankfold {

namespace {

constexpr int kMostReplicasOnCore = 4;

// The keys of `inputs` that stand for a data file: its name, or its shards'.
std::set<std::string> KeysOf(const SpecFile& file, const InputHashes& inputs) {
  if (inputs.contains(file.name)) return {file.name};
  std::set<std::string> keys;
  for (const auto& [key, sha256] : inputs) {
    if (key.starts_with(ShardPrefix(file)) && file.field != "data.tokenizer") {
      keys.insert(key);
    }
  }
  return keys;
}

// The length that the rows need, if the spec leaves it open and that is more.
std::optional<int> LongerLength(const v1::JobSpec& written,
                                const v1::JobSpec& resolved,
                                int longest_cut_row) {
  constexpr int kUsualPositions = 512;
  if (written.data().has_max_length() || !Trains(resolved) ||
      longest_cut_row == 0) {
    return std::nullopt;
  }
  const bool fixed =
      !resolved.model().pretrained().empty() || written.model().has_positions();
  const int length =
      std::min((longest_cut_row + 15) / 16 * 16,
               fixed ? LongestRowOf(resolved.model()) : kUsualPositions);
  return length > resolved.data().max_length() ? std::optional(length)
                                               : std::nullopt;
}

// Keeps the file for `job`, or blames `field`.
absl::StatusOr<std::filesystem::path> PathOf(
    std::string_view field, const absl::StatusOr<HeldFile>& held,
    PlannedJob& job) {
  if (!held.ok()) {
    return FieldError(field, held.status().message(), ReasonOf(held.status()));
  }
  job.leases.push_back(held->lease);
  return held->path;
}

// Of a pass over the evaluation rows.
double Multiplications(const v1::Plan& plan) {
  double weights = 0;
  for (const v1::LayerPlan& layer : plan.layers()) {
    if (layer.embedding()) continue;
    weights += static_cast<double>(layer.format() == v1::LayerPlan::FORMAT_DENSE
                                       ? layer.rows() * layer.columns()
                                       : MiddleRank(layer) *
                                             (layer.rows() + layer.columns()));
  }
  return weights * static_cast<double>(plan.data().eval_tokens());
}

// A short prediction would lose more in waiting for a GPU than it gained.
bool IsLongPrediction(const v1::Plan& plan) {
  // About 15 seconds on two cores.
  constexpr double kLeastMultiplications = 1e12;
  return !Trains(plan.spec()) &&
         plan.spec().operation() != v1::OPERATION_EXPORT &&
         Multiplications(plan) >= kLeastMultiplications;
}

// Threads that wait for each other on busy cores would only slow a few rows.
int ScoringThreads(const v1::JobSpec& written, const v1::Plan& plan,
                   int cores) {
  constexpr double kLeastSharedMultiplications = 1e10;
  return written.resources().has_threads() ||
                 Multiplications(plan) >= kLeastSharedMultiplications
             ? std::min(cores, plan.spec().resources().threads())
             : 1;
}

void AddLineage(const FoundModel& parent, PlannedJob& job) {
  v1::Lineage& lineage = *job.plan.mutable_lineage();
  lineage.set_rankfold_version(kVersion);
  if (!parent.paths.empty()) *lineage.mutable_parent() = parent.source;
  for (const std::string& warning : parent.warnings) {
    job.plan.add_warnings(warning);
  }
  for (const SpecFile& file : FilesOf(job.plan.spec())) {
    for (const std::string& key : KeysOf(file, job.inputs)) {
      (*lineage.mutable_data())[key] = job.inputs.at(key);
    }
  }
}

}  // namespace

std::string Fingerprint(const v1::JobSpec& spec, const InputHashes& inputs) {
  std::string text = Sha256Of(StableBytes(spec));
  for (const SpecFile& file : FilesOf(spec)) {
    for (const std::string& key : KeysOf(file, inputs)) {
      absl::StrAppend(&text, " ", inputs.at(key));
    }
  }
  for (const auto& [field, model] : ModelsOf(spec)) {
    for (const auto& [name, sha256] : ModelInputs(model, inputs)) {
      absl::StrAppend(&text, " ", name, "=", sha256);
    }
  }
  return Sha256Of(text);
}

InputHashes JobPlanner::ModelsOfJobs(const Caller& caller,
                                     const v1::JobSpec& spec) const {
  InputHashes files = models_.FilesOfResult(caller, spec.model().pretrained());
  if (!HasOwnTeacher(spec)) return files;
  for (const auto& [name, sha256] :
       models_.FilesOfResult(caller, spec.distillation().teacher())) {
    files[absl::StrCat(kTeacherPrefix, name)] = sha256;
  }
  return files;
}

absl::StatusOr<v1::FindFilesResponse> JobPlanner::FindFiles(
    const PlanCall& call, const std::string& path) {
  if (roots_.empty()) return roots_.Find(path, call.check_cancelled);
  ASSIGN_OR_RETURN(const ReaderQueue::Turn turn,
                   readers_.Await(call, /*large=*/false, ""));
  return roots_.Find(path, call.check_cancelled);
}

absl::Status JobPlanner::CheckModels(const PlanCall& call,
                                     const v1::JobSpec& spec,
                                     const InputHashes& inputs) {
  ASSIGN_OR_RETURN(const ReaderQueue::Turn turn,
                   readers_.Await(call, /*large=*/false, ""));
  const auto check = [&](const std::string& name) -> absl::Status {
    ASSIGN_OR_RETURN(const FoundModel model, models_.Find(call, name, inputs));
    const Pretrained::Files& files = model.paths;
    RETURN_IF_ERROR(Pretrained::OpenSettings(name, files).status());
    if (!files.contains("tokenizer.json")) return absl::OkStatus();
    // Planning says what is wrong with a larger one.
    const absl::StatusOr<std::string> text =
        ReadFile(files.at("tokenizer.json"), 64 << 20);
    return text.ok()
               ? ReadTokenizerJson(name + "/tokenizer.json", *text).status()
               : absl::OkStatus();
  };
  for (const auto& [field, name] : ModelsOf(spec)) {
    if (ModelInputs(name, inputs).empty()) continue;
    RETURN_IF_ERROR(RenameField(check(name), "model.pretrained", field));
  }
  return absl::OkStatus();
}

absl::StatusOr<HeldFile> JobPlanner::FindInput(const JobRecord& record,
                                               const std::string& sha256) {
  const auto teacher =
      record.pretrained().find(absl::StrCat(kTeacherPrefix, kTeacherCorpus));
  const bool tokenised =
      sha256 == record.corpus_sha256() ||
      (teacher != record.pretrained().end() && teacher->second == sha256);
  if (!tokenised || state_.files->DropIfDamaged(sha256).ok()) {
    return state_.files->Find(sha256);
  }
  const v1::Job& job = record.job();
  const absl::StatusOr<PlannedJob> again = Plan(
      {{job.owner(), Role::kAdmin}},
      record.has_written_spec() ? record.written_spec() : job.plan().spec(),
      job.inputs());
  absl::StatusOr<HeldFile> held = state_.files->Find(sha256);
  if (held.ok() || IsDiskFull(again.status())) {
    return held.ok() ? held : again.status();
  }
  return Error(
      absl::StatusCode::kDataLoss, "FILE_DAMAGED",
      "the job's tokenised data is damaged, and cannot be made again from its "
      "files; submit it under a new id, and check the server's disk");
}

absl::StatusOr<HeldFile> JobPlanner::FindCorpus(const JobRecord& record) {
  absl::StatusOr<HeldFile> held = FindInput(record, record.corpus_sha256());
  if (!absl::IsDataLoss(held.status()) || !IsFinal(record.job().state())) {
    return held;
  }
  return Error(absl::StatusCode::kFailedPrecondition, kFileNotFound,
               absl::StrCat("the server no longer has the data of job ",
                            record.job().job_id(),
                            "; send it again with `rankfold plan` on the job's "
                            "spec, or submit a new job"));
}

absl::StatusOr<InputPaths> JobPlanner::FindData(const PlanCall& call,
                                                const v1::JobSpec& spec,
                                                const InputHashes& inputs,
                                                PlannedJob& job) const {
  InputPaths paths;
  for (const SpecFile& file : FilesOf(spec)) {
    const std::set<std::string> keys = KeysOf(file, inputs);
    if (keys.empty()) {
      return FieldError(
          file.field,
          absl::StrCat(Quote(file.name),
                       " is not in `inputs`; upload it and add its SHA-256"));
    }
    for (const std::string& key : keys) {
      if (const auto* sent = call.Find(key)) {
        paths[key] = *sent;
        continue;
      }
      const std::string& input = job.inputs[key] = inputs.at(key);
      ASSIGN_OR_RETURN(paths[key],
                       PathOf(file.field,
                              DataRoots::IsReference(input)
                                  ? roots_.Hold(input)
                                  : FindUpload(state_, call.caller, input),
                              job));
    }
  }
  return paths;
}

// A spec with its model open and its files tokenised, from which it and its
// variants can be planned.
struct JobPlanner::Prepared {
  absl::StatusOr<v1::JobSpec> Resolve(v1::JobSpec spec) const {
    if (max_length) spec.mutable_data()->set_max_length(*max_length);
    if (pretrained) RETURN_IF_ERROR(FillFromPretrained(*pretrained, spec));
    if (tokenised) {
      ASSIGN_OR_RETURN(const v1::JobSpec plain, ResolveSpec(spec, defaults));
      spec = WithDataDefaults(std::move(spec), plain, corpus.info.summary());
    }
    if (shape) spec.mutable_model()->MergeFrom(*shape);
    return ResolveSpec(std::move(spec), defaults);
  }

  absl::StatusOr<v1::Plan> Plan(v1::JobSpec own) {
    *own.mutable_data() = corpus.info.detected();
    int64_t& largest = largest_batches[{own.training().micro_batch_size(),
                                        HeadsOf(own).has_value()}];
    if (largest == 0) largest = LargestBatch(corpus, own);
    v1::DataSummary summary = corpus.info.summary();
    summary.set_batch_tokens(largest);
    return MakePlan(own, summary, pretrained.get());
  }

  ServerDefaults defaults;
  FoundModel model;
  std::unique_ptr<const Pretrained> pretrained;
  // If the rows have decided it.
  std::optional<int> max_length;
  // If the size target has decided it.
  std::optional<v1::ModelSpec> shape;
  bool tokenised = false;
  internal::HoldOut hold_out;
  v1::JobSpec resolved;
  Corpus corpus;
  // A method with heads divides a batch in a way of its own.
  std::map<std::pair<int, bool>, int64_t> largest_batches;
};

absl::StatusOr<JobPlanner::Prepared> JobPlanner::Prepare(
    const PlanCall& call, const v1::JobSpec& spec, const InputHashes& inputs,
    PlannedJob& job, const Prepared* student) {
  Prepared prepared{{machine_.default_threads, machine_.gpu_bytes > 0}};
  if (!spec.model().pretrained().empty()) {
    const std::string& name = spec.model().pretrained();
    FoundModel& model = prepared.model;
    // A job that runs may have a later checkpoint by now.
    if (student != nullptr && student->resolved.model().pretrained() == name) {
      model = student->model;
    } else {
      ASSIGN_OR_RETURN(model, models_.Find(call, name, inputs));
    }
    job.pretrained = model.hashes;
    job.model_paths = model.paths;
    job.inputs = model.inputs;
    job.leases = model.leases;
    ASSIGN_OR_RETURN(const ReaderQueue::Turn turn,
                     readers_.Await(call, /*large=*/false, ""));
    ASSIGN_OR_RETURN(Pretrained opened, Pretrained::Open(name, model.paths));
    prepared.hold_out = opened.config().hold_out;
    prepared.pretrained = std::make_unique<const Pretrained>(std::move(opened));
  }
  // Both must hold the same rows out.
  if (student != nullptr) prepared.hold_out = student->hold_out;
  ASSIGN_OR_RETURN(prepared.resolved, prepared.Resolve(spec));
  if (OnGpu(prepared.resolved) && machine_.gpu_bytes == 0) {
    return FieldError(
        "resources.device",
        absl::StrCat("the server has no GPU to use (", machine_.why_no_gpu,
                     "); choose cpu or auto"),
        "NO_GPU");
  }
  ASSIGN_OR_RETURN(const InputPaths paths, FindData(call, spec, inputs, job));
  const auto tokenise = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(
        const HeldFile tokenised,
        corpora_.Get(call, inputs,
                     {TaskOf(prepared.resolved.task()), prepared.resolved,
                      paths, prepared.pretrained.get(), prepared.hold_out,
                      call.check_cancelled}));
    job.corpus_sha256 = tokenised.file.sha256();
    job.corpus_path = tokenised.path;
    job.leases.push_back(tokenised.lease);
    ASSIGN_OR_RETURN(prepared.corpus, OpenCorpus(tokenised.path));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(tokenise());
  prepared.max_length = LongerLength(spec, prepared.resolved,
                                     prepared.corpus.info.longest_cut_row());
  if (prepared.max_length) {
    state_.files->MarkIdle(job.corpus_sha256);
    ASSIGN_OR_RETURN(prepared.resolved, prepared.Resolve(spec));
    RETURN_IF_ERROR(tokenise());
  }
  prepared.tokenised = true;
  prepared.shape = NarrowerShape(
      spec, prepared.resolved, prepared.corpus.info.summary(),
      [&](const v1::JobSpec& trial) {
        const absl::StatusOr<v1::JobSpec> own = prepared.Resolve(trial);
        return own.ok() && prepared.Plan(*own).ok();
      });
  ASSIGN_OR_RETURN(prepared.resolved, prepared.Resolve(spec));
  return prepared;
}

absl::StatusOr<v1::Plan> JobPlanner::PlanTeacher(const PlanCall& call,
                                                 const v1::JobSpec& written,
                                                 const Prepared& student,
                                                 const InputHashes& inputs,
                                                 PlannedJob& job) {
  PlannedJob own;
  ASSIGN_OR_RETURN(Prepared teacher,
                   Prepare(call, TeacherSpec(written, student.resolved), inputs,
                           own, &student));
  RETURN_IF_ERROR(CheckSameRows(teacher.corpus, student.corpus));
  if (HasOwnTeacher(written)) {
    *job.plan.mutable_lineage()->mutable_teacher() = teacher.model.source;
    job.plan.mutable_warnings()->Assign(teacher.model.warnings.begin(),
                                        teacher.model.warnings.end());
  } else {
    own.pretrained.clear();
  }
  own.pretrained[kTeacherCorpus] = own.corpus_sha256;
  for (const auto& [name, sha256] : own.pretrained) {
    job.pretrained[absl::StrCat(kTeacherPrefix, name)] = sha256;
  }
  job.inputs.insert(own.inputs.begin(), own.inputs.end());
  job.leases.insert(job.leases.end(), own.leases.begin(), own.leases.end());
  return teacher.Plan(teacher.resolved);
}

absl::StatusOr<PlannedJob> JobPlanner::Plan(const PlanCall& call,
                                            const v1::JobSpec& spec,
                                            const InputHashes& inputs) {
  PlannedJob job;
  ASSIGN_OR_RETURN(Prepared prepared, Prepare(call, spec, inputs, job));
  const v1::JobSpec& resolved = prepared.resolved;
  absl::StatusOr<v1::Plan> teacher = v1::Plan();
  if (resolved.has_distillation()) {
    teacher = PlanTeacher(call, spec, prepared, inputs, job);
    RETURN_IF_ERROR(RenameField(teacher.status(), "model.pretrained",
                                ModelsOf(spec).back().field));
  }
  // So far it has only what is known of the teacher's files.
  const v1::Plan of_teacher = job.plan;
  const auto plan = [&](const v1::JobSpec& own) -> absl::StatusOr<v1::Plan> {
    ASSIGN_OR_RETURN(v1::Plan made, prepared.Plan(own));
    if (Trains(own)) RETURN_IF_ERROR(RulesOf(own).CheckUseful(made));
    if (own.has_distillation()) RETURN_IF_ERROR(AddTeacher(*teacher, made));
    if (prepared.model.as_base) {
      PlanAdapter(*prepared.pretrained, *prepared.model.as_base, made);
    }
    return made;
  };
  ASSIGN_OR_RETURN(job.plan, plan(resolved));
  if (call.files != nullptr) {
    job.plan.mutable_spec()->mutable_resources()->set_threads(
        ScoringThreads(spec, job.plan, UsableCores()));
  } else if (spec.resources().device() <= v1::ResourceSpec::DEVICE_AUTO &&
             machine_.gpu_bytes > 0 && IsLongPrediction(job.plan)) {
    v1::JobSpec asked = spec;
    asked.mutable_resources()->set_device(v1::ResourceSpec::DEVICE_CUDA);
    ASSIGN_OR_RETURN(asked, prepared.Resolve(asked));
    ASSIGN_OR_RETURN(v1::Plan on_gpu, plan(asked));
    if (on_gpu.estimated_memory_bytes() <= machine_.gpu_bytes &&
        CheckMaxMemory(on_gpu).ok()) {
      job.plan = std::move(on_gpu);
    }
  }
  if (resolved.resources().has_max_memory() && Trains(resolved)) {
    AddAlternatives(spec, BytesFor(resolved), job.plan,
                    [&](const v1::JobSpec& other) -> absl::StatusOr<v1::Plan> {
                      ASSIGN_OR_RETURN(const v1::JobSpec own,
                                       prepared.Resolve(other));
                      return plan(own);
                    });
  }
  if (const auto within = CheckMaxMemory(job.plan); !within.ok()) {
    job.plan.add_warnings(
        absl::StrCat("This job will be refused. ", within.message()));
  } else if (call.files == nullptr) {
    // Otherwise its error would hide the alternatives.
    RETURN_IF_ERROR(FitToMachine(job.plan));
  }
  job.plan.mutable_warnings()->MergeFrom(prepared.corpus.info.warnings());
  job.plan.MergeFrom(of_teacher);
  AddLineage(prepared.model, job);
  if (prepared.pretrained && Trains(resolved)) {
    v1::JobSpec written = spec;
    if (prepared.max_length) {
      written.mutable_data()->set_max_length(*prepared.max_length);
    }
    AddChangedDefaults(written, prepared.defaults, job.plan);
  }
  return job;
}

absl::StatusOr<v1::Plan> JobPlanner::Revise(const JobRecord& record,
                                            v1::Plan plan) {
  v1::JobSpec& spec = *plan.mutable_spec();
  FieldErrors errors;
  SpecChecks checks(spec.task(), errors);
  CheckReplicas(spec, checks);
  CheckMaxMemoryRange(spec.resources(), checks);
  ResolveScheduling(spec, errors);
  RETURN_IF_ERROR(errors.ToStatus());
  const v1::Plan& before = record.job().plan();
  if (ReplicasOf(spec) != ReplicasOf(before.spec()) ||
      plan.total_steps() != before.total_steps()) {
    RETURN_IF_ERROR(PlanBatchesAgain(record, plan));
  }
  plan.clear_alternatives();
  RETURN_IF_ERROR(CheckMaxMemory(plan));
  // Its warning would be there twice.
  v1::Plan checked = plan;
  RETURN_IF_ERROR(FitToMachine(
      ReplicasOf(spec) == ReplicasOf(before.spec()) ? checked : plan));
  return plan;
}

absl::Status JobPlanner::PlanBatchesAgain(const JobRecord& record,
                                          v1::Plan& plan) {
  v1::JobSpec& spec = *plan.mutable_spec();
  // Never larger, because the job may have had replicas in order to fit.
  spec.mutable_training()->set_micro_batch_size(
      std::min(spec.training().micro_batch_size(), LargestMicroBatch(spec)));
  ASSIGN_OR_RETURN(const HeldFile tokenised, FindCorpus(record));
  ASSIGN_OR_RETURN(const Corpus corpus, OpenCorpus(tokenised.path));
  plan.mutable_data()->set_batch_tokens(LargestBatch(corpus, spec));
  if (plan.has_teacher()) {
    // Its batches keep their planned bound, which only falls with more
    // replicas.
    plan.mutable_teacher()->mutable_spec()->mutable_resources()->set_replicas(
        ReplicasOf(spec));
  }
  const bool loads = plan.has_adapter() || (record.checkpoints().empty() &&
                                            !record.pretrained().empty());
  plan.set_estimated_memory_bytes(
      std::max(EstimateMemory(plan, nullptr),
               loads ? plan.estimated_memory_bytes() : 0));
  return absl::OkStatus();
}

int64_t JobPlanner::BytesFor(const v1::JobSpec& spec) const {
  if (OnGpu(spec)) return machine_.gpu_bytes;
  return machine_.memory_bytes / (machine_.cluster ? 1 : ReplicasOf(spec));
}

absl::Status JobPlanner::FitToMachine(v1::Plan& plan) const {
  const bool gpu = OnGpu(plan.spec());
  const int64_t available = BytesFor(plan.spec());
  const int replicas = ReplicasOf(plan.spec());
  if (gpu && !machine_.cluster && replicas > machine_.gpus) {
    return FieldError("resources.replicas",
                      absl::StrCat("each needs a GPU, and the server has ",
                                   machine_.gpus, "; lower it"),
                      "NO_GPU");
  }
  if (!gpu && !machine_.cluster &&
      replicas > kMostReplicasOnCore * machine_.cores) {
    return FieldError("resources.replicas",
                      absl::StrCat("is far more than the server's ",
                                   machine_.cores, " cores can run; lower it"));
  }
  const auto in_full = [](int64_t bytes) {
    return absl::StrCat(FormatBytes(bytes), " (", bytes, " bytes)");
  };
  if (plan.estimated_memory_bytes() > available) {
    return Error(
        absl::StatusCode::kFailedPrecondition, "MEMORY_ESTIMATE_EXCEEDS_DEVICE",
        absl::StrCat(
            "the job needs about ", in_full(plan.estimated_memory_bytes()),
            gpu ? ", and the largest GPU has " : ", and the server has ",
            in_full(available), replicas > 1 ? " for each replica" : "",
            "; lower training.batch_size or data.max_length, or choose "
            "a smaller model"));
  }
  if (!machine_.cluster &&
      plan.spec().resources().threads() * replicas > machine_.cores) {
    plan.add_warnings(absl::StrCat(
        "resources.threads", replicas > 1 ? " times resources.replicas" : "",
        " is more than the server's ", machine_.cores,
        " cores, which will slow the job. Lower it."));
  }
  return absl::OkStatus();
}

}  // namespace rankfold
