#ifndef RANKFOLD_CORE_TASKS_RUNTIME_H_
#define RANKFOLD_CORE_TASKS_RUNTIME_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/data/corpus.h"
#include "core/data/packed_batch.h"
#include "core/tasks/objective.h"
#include "nlohmann/json_fwd.hpp"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

// Some rows, and the model's outputs for them. The logits are undefined for a
// batch that has no targets.
struct ScoredBatch {
  const Corpus& corpus;
  std::span<const Example> rows;
  const PackedBatch& batch;
  const LazyLogits& logits;
  // See `output.top`. 0 means all.
  int top = 0;
};

// Adds up an evaluation.
class Metrics {
 public:
  virtual ~Metrics() = default;

  virtual void Add(const ScoredBatch& scored) = 0;
  // Sets the loss and the task's other figures.
  virtual void Report(v1::Evaluation& evaluation) const = 0;
};

// A line of `predictions.jsonl`. Single precision, so that numbers get only the
// digits that they have.
using Prediction =
    nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool,
                         int64_t, uint64_t, float>;

// `line` as text, marked if the row was cut.
std::string FinishLine(Prediction line, const Example& row);

// Gives each row of a file its line of JSON. Batches come in the file's order.
class PredictionFormatter {
 public:
  virtual ~PredictionFormatter() = default;

  // Both return the lines that are now complete.
  virtual std::string Add(const ScoredBatch& scored) = 0;
  virtual std::string Finish() { return ""; }
};

// The part of a task that needs LibTorch. It lies in FOLDER/runtime.cc. `info`
// must outlive what is made from it, and the plan need not.
class TaskRuntime {
 public:
  virtual ~TaskRuntime() = default;

  virtual std::unique_ptr<Objective> MakeObjective(
      const v1::Plan& plan) const = 0;
  virtual std::unique_ptr<Metrics> MakeMetrics(
      const internal::CorpusInfo& info) const = 0;
  virtual std::unique_ptr<PredictionFormatter> MakeFormatter(
      const internal::CorpusInfo& info) const = 0;
};

// For a task whose three parts are constructed from those arguments.
template <typename OwnObjective, typename OwnMetrics, typename OwnFormatter>
const TaskRuntime& RuntimeFrom() {
  class Runtime : public TaskRuntime {
    std::unique_ptr<Objective> MakeObjective(
        const v1::Plan& plan) const override {
      return std::make_unique<OwnObjective>(plan);
    }
    std::unique_ptr<Metrics> MakeMetrics(
        const internal::CorpusInfo& info) const override {
      return std::make_unique<OwnMetrics>(info);
    }
    std::unique_ptr<PredictionFormatter> MakeFormatter(
        const internal::CorpusInfo& info) const override {
      return std::make_unique<OwnFormatter>(info);
    }
  };
  static const auto* const runtime = new Runtime();
  return *runtime;
}

#define RANKFOLD_TASK(task, Name) const TaskRuntime& Name##Runtime();
#include "core/tasks/tasks.inc"
#undef RANKFOLD_TASK

const TaskRuntime& RuntimeOf(v1::Task task);

// The figures of the corpus's evaluation rows, which `score` passes to its
// second argument. A task that needs a threshold first gets it from the
// selection rows, unless the corpus has one. The result lacks its step.
using Scorer = absl::FunctionRef<void(const Corpus&, Metrics&)>;
v1::Evaluation EvaluateWith(const Corpus& corpus, Scorer score);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_RUNTIME_H_
