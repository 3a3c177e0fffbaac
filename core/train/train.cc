#include "core/train/train.h"

#include <ATen/Parallel.h>

#include <chrono>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/status.h"
#include "core/io/export.h"
#include "core/train/learner.h"
#include "core/train/memory_meter.h"
#include "core/train/pace.h"

namespace rankfold {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kReportSeconds = 1;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

absl::Status CheckFinite(double loss, std::string_view kind, int64_t step) {
  if (std::isfinite(loss)) return absl::OkStatus();
  return Error(absl::StatusCode::kOutOfRange, "NON_FINITE_LOSS",
               absl::StrCat("the ", kind, " loss is not finite at step ", step,
                            "; lower optimizer.learning_rate"));
}

absl::Status OutOfMemory() {
  return Error(absl::StatusCode::kResourceExhausted, "OUT_OF_MEMORY",
               "the worker ran out of memory; lower training.batch_size or "
               "data.max_length, or choose a smaller model");
}

class TrainingLoop {
 public:
  TrainingLoop(const v1::Plan& plan, const Corpus& corpus, MemoryMeter& memory,
               const EventSink& emit)
      : plan_(plan),
        training_(plan.spec().training()),
        corpus_(corpus),
        memory_(memory),
        emit_(emit),
        schedule_(corpus, training_),
        learner_(plan, FusedKernels()) {}

  absl::StatusOr<v1::Result> Run() {
    const Clock::time_point start = Clock::now();
    learner_.method().BetweenSteps(0, emit_);
    ReturnFreeMemory();
    // Building the model is not part of the first step's activations.
    memory_.Measure(learner_.parameters());
    while (step_ < plan_.total_steps()) {
      RETURN_IF_ERROR(Step());
      const bool last = step_ == plan_.total_steps();
      const bool evaluate = last || step_ % training_.eval_every_steps() == 0;
      if (step_ == 1 || evaluate ||
          pace_.unreported_seconds() >= kReportSeconds) {
        Report();
      }
      if (evaluate) RETURN_IF_ERROR(Evaluate());
    }
    return Summarise(SecondsSince(start));
  }

  Method& method() { return learner_.method(); }

 private:
  absl::Status Step() {
    const Clock::time_point start = Clock::now();
    const std::span<const Example> rows = schedule_.RowsOf(step_);
    const Batch batch =
        Batch::From(Pack(corpus_, rows, training_.seed(), step_));
    const auto loss = learner_.Step(batch).item<double>();
    RETURN_IF_ERROR(CheckFinite(loss, "training", ++step_));
    if (learner_.method().BetweenSteps(step_, emit_)) {
      memory_.Peak();
      ReturnFreeMemory();
    }
    pace_.Record(SecondsSince(start), loss, std::ssize(rows),
                 batch.ids.numel());
    return absl::OkStatus();
  }

  void Report() {
    v1::Event event;
    v1::Progress& progress = *event.mutable_progress();
    progress.set_step(step_);
    progress.set_total_steps(plan_.total_steps());
    progress.set_epoch(static_cast<double>(step_) /
                       static_cast<double>(plan_.steps_per_epoch()));
    progress.set_learning_rate(
        learner_.optimizer().learning_rate().item<double>());
    progress.set_stage(method().stage());
    *progress.mutable_size() = MeasureModel(plan_, method().Ranks());
    *progress.mutable_memory() = memory_.Measure(learner_.parameters());
    pace_.Report(progress);
    progress.set_remaining_seconds(progress.remaining_seconds() +
                                   EvaluationSecondsLeft(progress));
    emit_(std::move(event));
  }

  // Counts one that is due at this step.
  double EvaluationSecondsLeft(const v1::Progress& progress) const {
    const int64_t every = training_.eval_every_steps();
    const int64_t left =
        (plan_.total_steps() - 1) / every - (step_ - 1) / every + 1;
    // Until one has been timed: a forward pass is about a third of a step.
    const double guess = static_cast<double>(plan_.data().eval_tokens()) /
                         (3 * progress.tokens_per_second());
    return static_cast<double>(left) * evaluation_seconds_.value_or(guess);
  }

  absl::Status Evaluate() {
    const Clock::time_point start = Clock::now();
    evaluation_ = learner_.Evaluate(corpus_);
    evaluation_seconds_ = SecondsSince(start);
    evaluation_.set_step(step_);
    RETURN_IF_ERROR(CheckFinite(evaluation_.loss(), "evaluation", step_));
    v1::Event event;
    *event.mutable_evaluation() = evaluation_;
    emit_(std::move(event));
    return absl::OkStatus();
  }

  v1::Result Summarise(double seconds) {
    v1::Result result;
    result.set_target_met(method().TargetMet());
    *result.mutable_spec() = plan_.spec();
    result.set_train_rows(corpus_.summary.train_rows());
    result.set_eval_rows(corpus_.summary.eval_rows());
    result.set_skipped_rows(corpus_.summary.skipped_rows());
    *result.mutable_eval() = evaluation_;
    const v1::ModelSize size = MeasureModel(plan_, method().Ranks());
    result.set_parameters(size.parameters());
    result.set_dense_parameters(size.dense_parameters());
    result.set_compression_ratio(size.compression_ratio());
    result.set_core_parameters(size.core_parameters());
    if (size.has_tensorised_compression_ratio()) {
      result.set_tensorised_compression_ratio(
          size.tensorised_compression_ratio());
    }
    result.set_model_bytes(size.model_bytes());
    CopyRanks(method().Ranks(), *result.mutable_ranks());
    result.set_steps(step_);
    if (const auto median = pace_.MedianStepSeconds()) {
      result.set_step_seconds(*median);
    }
    result.set_train_seconds(seconds);
    result.set_estimated_memory_bytes(plan_.estimated_memory_bytes());
    return result;
  }

  const v1::Plan& plan_;
  const v1::TrainingSpec& training_;
  const Corpus& corpus_;
  MemoryMeter& memory_;
  const EventSink& emit_;
  BatchSchedule schedule_;
  Learner learner_;
  Pace pace_;
  int64_t step_ = 0;
  v1::Evaluation evaluation_;
  std::optional<double> evaluation_seconds_;
};

absl::StatusOr<v1::Result> TrainOrThrow(const TrainingJob& job,
                                        const EventSink& emit) {
  MemoryMeter memory;
  const v1::Plan& plan = job.plan;
  at::set_num_threads(plan.spec().resources().threads());
  ASSIGN_OR_RETURN(const Vocabulary vocabulary,
                   ReadVocabulary({"vocab.txt", job.vocabulary}));
  ASSIGN_OR_RETURN(const Corpus corpus,
                   LoadCorpus(plan.spec(), job.inputs, vocabulary));
  TrainingLoop loop(plan, corpus, memory, emit);
  ASSIGN_OR_RETURN(v1::Result result, loop.Run());
  RETURN_IF_ERROR(ExportModel(plan, loop.method().Ranks(),
                              loop.method().Export(), vocabulary, job.output));
  if (const auto peak = memory.Peak()) result.set_peak_memory_bytes(*peak);
  return result;
}

}  // namespace

void PrepareToTrain() { ConfigureProcessMemory(); }

absl::StatusOr<v1::Result> Train(const TrainingJob& job,
                                 const EventSink& emit) {
  try {
    return TrainOrThrow(job, emit);
  } catch (const c10::OutOfMemoryError&) {
    return OutOfMemory();
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  } catch (const c10::Error& error) {
    return absl::InternalError(error.what_without_backtrace());
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace rankfold
