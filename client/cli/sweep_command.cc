#include "client/cli/sweep_command.h"

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/cli/comparison.h"
#include "client/cli/format.h"
#include "client/cli/sweep_grid.h"
#include "client/cli/sweep_summary.h"
#include "client/output_file.h"
#include "client/report/report.h"
#include "client/spec_file.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

constexpr char kSweepReport[] = "report.html";
constexpr int kLeastEvaluations = 8;

std::string IdOfTrial(const Trial& trial, int repeat) {
  std::string text = StableBytes(trial.spec);
  for (const auto& [name, hash] : std::map<std::string, std::string>(
           trial.inputs.begin(), trial.inputs.end())) {
    absl::StrAppend(&text, " ", name, "=", hash);
  }
  return absl::StrCat("sweep-", Sha256Of(text).substr(0, 12),
                      repeat == 1 ? "" : absl::StrCat("-", repeat));
}

bool HasJob(const Trial& trial) { return !trial.job().job_id().empty(); }

// A run that diverged would do so again.
bool MaySucceedNow(const v1::Job& job) {
  return job.state() == v1::Job::STATE_FAILED &&
         !absl::IsOutOfRange(FromProto(job.error()));
}

}  // namespace

Outcome SweepCommand::Run() {
  RETURN_IF_ERROR(ReadTrials());
  RETURN_IF_ERROR(Connect(/*may_be_private=*/true));
  RETURN_IF_ERROR(PlanTrials());
  RETURN_IF_ERROR(FindEarlierJobs());
  RETURN_IF_ERROR(CheckOut());
  const bool is_private = interrupts_.KeepPrivateState().has_value();
  Say(absl::StrCat(
      trials_.size(), " jobs. If interrupted, the same command goes on.",
      is_private && arguments_.out.empty() ? " Without --out, no model is kept."
                                           : ""));
  if (is_private) RETURN_IF_ERROR(CancelOtherJobs());
  RETURN_IF_ERROR(RunTrials());
  if (absl::Status saved = Save(); !saved.ok()) {
    Say("The models are safe. Run the sweep again to save them.");
    return saved;
  }
  interrupts_.NoteFinished();
  std::cout << (arguments_.json ? SweepJson : FormatSweep)(keys_, trials_)
            << std::flush;
  if (!arguments_.out.empty()) Say("Saved in " + arguments_.out);
  for (const ExitCode code : {kDone, kTargetMissed, kFailed}) {
    for (const Trial& trial : trials_) {
      if (ExitCodeOf(trial.job()) == code) return code;
    }
  }
  return kCancelled;
}

absl::Status SweepCommand::ReadTrials() {
  ASSIGN_OR_RETURN(const SweepGrid grid, ParseGrid(arguments_.overrides));
  ASSIGN_OR_RETURN(v1::JobSpec spec, ReadSpec(arguments_.spec, {}));
  // Neither depends on the values, so a wider sweep keeps the earlier jobs.
  const std::string name = Sha256Of(StableBytes(spec)).substr(0, 12);
  std::error_code ignored;
  private_key_ = absl::StrCat(
      "sweep ", name, " ",
      std::filesystem::absolute(SpecFolder() / ".", ignored).native());
  spec.mutable_labels()->try_emplace("sweep", name);
  RETURN_IF_ERROR(AddLabels(arguments_.labels, *spec.mutable_labels()));
  keys_ = grid.keys;
  for (const SweepGrid::Combination& combination : grid.combinations) {
    Trial& trial = trials_.emplace_back(Trial{combination.values});
    ASSIGN_OR_RETURN(trial.spec, Override(spec, combination.overrides));
    if (!Trains(trial.spec)) {
      return FieldError("operation", "must be train in a sweep; remove it");
    }
  }
  return absl::OkStatus();
}

// A fault in the last must not come to light only after the others' hours.
absl::Status SweepCommand::PlanTrials() {
  for (Trial& trial : trials_) {
    if (const Trial& first = trials_[0];
        &trial != &first && SameFiles(trial.spec, first.spec)) {
      trial.inputs = first.inputs;
    } else {
      ASSIGN_OR_RETURN(trial.inputs,
                       client_->UploadInputs(trial.spec, SpecFolder()));
    }
    const absl::StatusOr<v1::Plan> plan =
        client_->Validate(trial.spec, trial.inputs);
    if (const auto fits =
            plan.ok() ? CheckWithinMaxMemory(*plan) : plan.status();
        !fits.ok()) {
      return Error(fits.code(), ReasonOf(fits),
                   absl::StrCat(SettingsOf(trial), ": ", fits.message()));
    }
    // Further evaluations would change a job that keeps its best model.
    if (!trial.spec.training().has_eval_every_steps() &&
        !KeepsBest(plan->spec())) {
      const int64_t steps = plan->total_steps() - plan->teacher().total_steps();
      trial.spec.mutable_training()->set_eval_every_steps(
          std::clamp<int64_t>(steps / kLeastEvaluations, 1,
                              plan->spec().training().eval_every_steps()));
    }
  }
  return absl::OkStatus();
}

absl::Status SweepCommand::FindEarlierJobs() {
  for (Trial& trial : trials_) {
    RETURN_IF_ERROR(Attach(trial, /*create=*/false));
    if (HasJob(trial)) RETURN_IF_ERROR(Refresh(trial));
  }
  for (Trial& trial : trials_) {
    const v1::Job::State state = trial.job().state();
    if (state == v1::Job::STATE_CANCELLED ||
        state == v1::Job::STATE_CANCELLING) {
      trial.stopped_early = IsPoor(trial, trials_);
    }
  }
  for (Trial& trial : trials_) {
    if (MaySucceedNow(trial.job()) && trial.job().has_checkpoint()) {
      ASSIGN_OR_RETURN(trial.history.job,
                       client_->Resume(trial.job().job_id()));
    } else if (MaySucceedNow(trial.job()) ||
               (trial.job().state() == v1::Job::STATE_CANCELLED &&
                !trial.stopped_early)) {
      trial.history = {};
      trial.sequence = 0;
    }
  }
  return absl::OkStatus();
}

absl::Status SweepCommand::CheckOut() const {
  if (arguments_.out.empty()) return absl::OkStatus();
  const std::filesystem::path out = arguments_.out;
  // A repeated sweep writes the same report.
  if (std::error_code ignored;
      !arguments_.overwrite && !std::ranges::all_of(trials_, HasJob) &&
      std::filesystem::exists(out / kSweepReport, ignored)) {
    return OutputExists(out / kSweepReport);
  }
  // Only whether it can be written: the models get folders inside.
  return CheckModelDirectory({out, /*overwrite=*/true}, nullptr);
}

// A private server may have those of a stopped sweep with other values.
absl::Status SweepCommand::CancelOtherJobs() {
  v1::ListJobsRequest request;
  request.add_states(v1::Job::STATE_PENDING);
  request.add_states(v1::Job::STATE_RUNNING);
  ASSIGN_OR_RETURN(const v1::ListJobsResponse all, client_->List(request, 100));
  for (const v1::Job& job : all.jobs()) {
    if (std::ranges::none_of(trials_, [&](const Trial& trial) {
          return trial.job().job_id() == job.job_id();
        })) {
      client_->Cancel(job.job_id()).IgnoreError();
    }
  }
  return absl::OkStatus();
}

absl::Status SweepCommand::RunTrials() {
  while (true) {
    bool waits = false;
    bool active = false;
    for (Trial& trial : trials_) {
      if (!HasJob(trial) || IsFinal(trial.job().state())) continue;
      RETURN_IF_ERROR(Refresh(trial));
      const v1::Job::State state = trial.job().state();
      waits |= state == v1::Job::STATE_PENDING;
      active |= !IsFinal(state);
      if (state == v1::Job::STATE_RUNNING && IsPoor(trial, trials_)) {
        // It may have just ended, which the next round shows.
        trial.stopped_early = client_->Cancel(trial.job().job_id()).ok();
      }
    }
    // One job in the queue keeps the server busy, and crowds nobody out.
    const auto next = std::ranges::find_if_not(trials_, HasJob);
    if (next == trials_.end() && !active) return absl::OkStatus();
    if (next != trials_.end() && !waits) {
      const absl::Status created = Attach(*next, /*create=*/true);
      // The owner's quota may be free once one of these has ended.
      if (!active || !absl::IsResourceExhausted(created)) {
        RETURN_IF_ERROR(created);
      }
    }
    absl::SleepFor(absl::Milliseconds(200));
  }
}

absl::Status SweepCommand::Save() {
  if (arguments_.out.empty()) return absl::OkStatus();
  const std::filesystem::path out = arguments_.out;
  std::vector<History> histories;
  for (const Trial& trial : trials_) {
    histories.push_back(trial.history);
    if (!IsOnFront(trial, trials_)) continue;
    RETURN_IF_ERROR(
        DownloadModel(*client_, trial.job(),
                      {out / trial.job().job_id(), arguments_.overwrite}));
  }
  std::error_code ignored;
  std::filesystem::create_directories(out, ignored);
  return WriteOutputFile(out / kSweepReport, ReportPage(histories),
                         arguments_.overwrite);
}

absl::Status SweepCommand::Attach(Trial& trial, bool create) {
  for (int repeat = 1;; ++repeat) {
    const std::string id = IdOfTrial(trial, repeat);
    const absl::Status found = client_->Get(id).status();
    const bool unused = absl::IsNotFound(found);
    if (!unused && !absl::IsPermissionDenied(found)) RETURN_IF_ERROR(found);
    if (unused && !create) return absl::OkStatus();
    if (create && !unused) continue;
    absl::StatusOr<v1::Job> job = client_->Create(trial.spec, trial.inputs, id);
    // Another user has run the same sweep.
    if (absl::IsAlreadyExists(job.status())) continue;
    ASSIGN_OR_RETURN(trial.history.job, std::move(job));
    if (create) {
      Say(absl::StrCat(id, "  ", SettingsOf(trial), ": ", StateOfTrial(trial)));
      return absl::OkStatus();
    }
  }
}

absl::Status SweepCommand::Refresh(Trial& trial) {
  const std::string id = trial.job().job_id();
  const v1::Job::State before = trial.job().state();
  const int64_t seen = trial.sequence;
  // First, so that a job that has ended has its whole log.
  ASSIGN_OR_RETURN(trial.history.job, client_->Get(id));
  const auto say = [&](const std::string& news) {
    Say(absl::StrCat(id, "  ", SettingsOf(trial), ": ", news));
  };
  RETURN_IF_ERROR(client_->ReadLog(id, seen, [&](const v1::Event& event) {
    trial.history.Add(event);
    trial.sequence = event.sequence();
    if (event.has_evaluation() && !IsFinal(before)) {
      say(absl::StrCat("step ", event.evaluation().step(), ", ",
                       FormatQuality(event.evaluation())));
    }
  }));
  const v1::Job& job = trial.job();
  if (job.state() != before && job.state() != v1::Job::STATE_CANCELLING) {
    say(absl::StrCat(StateOfTrial(trial), job.has_error() ? ": " : "",
                     Printable(job.error().message(), 1000)));
  }
  return absl::OkStatus();
}

std::string SweepCommand::SettingsOf(const Trial& trial) const {
  std::vector<std::string> settings;
  settings.reserve(keys_.size());
  for (size_t i = 0; i < keys_.size(); ++i) {
    settings.push_back(
        Printable(absl::StrCat(keys_[i], "=", trial.values[i]), 200));
  }
  return absl::StrJoin(settings, " ");
}

}  // namespace rankfold
