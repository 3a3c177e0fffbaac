#ifndef RANKFOLD_CORE_INFER_PREDICTOR_H_
#define RANKFOLD_CORE_INFER_PREDICTOR_H_

#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/data/corpus.h"
#include "core/infer/network.h"
#include "core/tasks/runtime.h"

namespace rankfold {

absl::Status NonFiniteOutput(std::span<const Example> batch);

// Runs a network over a corpus's evaluation rows, in order, without dropout or
// gradients. The task says what becomes of the logits.
class Predictor {
 public:
  // The arguments must outlive this.
  Predictor(Network& network, const Corpus& corpus)
      : network_(network), corpus_(corpus) {}

  void Score(absl::FunctionRef<void(const ScoredBatch&)> visit);

  // The result lacks its step.
  v1::Evaluation Evaluate(absl::FunctionRef<void()> after_batch);

  // A line of JSON for each row of the file.
  absl::Status WritePredictions(
      absl::FunctionRef<absl::Status(std::string_view)> write);

 private:
  Network& network_;
  const Corpus& corpus_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_INFER_PREDICTOR_H_
