#include "core/train/best_model.h"

#include <utility>

#include "common/eval_metrics.h"
#include "core/assess/warnings.h"

namespace rankfold {
namespace {

constexpr char kBestOutput[] = "best";

}  // namespace

void BestModel::Offer(Network& network, v1::Evaluation selection,
                      v1::Result described, bool last) {
  internal::CheckpointHeader& header = state_.header;
  const v1::Evaluation& best = header.best_selection();
  // On few rows, accuracies are often equal.
  if (has_value() && !IsBetter(selection, best) &&
      (IsBetter(best, selection) || selection.loss() >= best.loss())) {
    header.set_evaluations_since_best(evaluations_since() + 1);
    return;
  }
  ClearDetails(selection);
  *header.mutable_best_selection() = std::move(selection);
  *header.mutable_best() = std::move(described);
  header.clear_evaluations_since_best();
  state_.outputs.erase(kBestOutput);
  if (!last) state_.outputs[kBestOutput] = network.method().Snapshot();
}

NamedTensors BestModel::Take() {
  auto taken = state_.outputs.extract(kBestOutput);
  return taken.empty() ? NamedTensors() : std::move(taken.mapped());
}

}  // namespace rankfold
