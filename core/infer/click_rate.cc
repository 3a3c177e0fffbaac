#include "core/infer/click_rate.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/infer/predictor.h"

namespace rankfold {

std::function<void()> MatchClickRate(Network& network, const Corpus& corpus,
                                     absl::FunctionRef<void()> after_batch) {
  // Rows are in the order of their hashes, so the first are a fair sample.
  constexpr size_t kMostRows = 100'000;
  const std::span<const Example> rows = corpus.LabelledRows();
  Corpus sample = corpus;
  sample.eval = rows.first(std::min(rows.size(), kMostRows));
  std::vector<float> logits;
  Predictor(network, sample).Score([&](const ScoredBatch& scored) {
    const at::Tensor own = scored.logits.Form().select(1, 1).contiguous().cpu();
    logits.insert(logits.end(), own.const_data_ptr<float>(),
                  own.const_data_ptr<float>() + own.numel());
    after_batch();
  });
  const double clicks =
      static_cast<double>(std::ranges::count(rows, 1, &Example::label)) /
      static_cast<double>(rows.size()) * static_cast<double>(logits.size());
  // Bisection, because the sum rises with the shift.
  double shift = 0;
  for (int halvings = 0; halvings < 24; ++halvings) {
    const double predicted = std::accumulate(
        logits.begin(), logits.end(), 0.0, [&](double sum, float logit) {
          return sum + 1 / (1 + std::exp(-logit - shift));
        });
    shift += std::ldexp(predicted > clicks ? -8 : 8, -halvings);
  }
  const auto& all = network.parameters().all();
  const StoredWeights bias =
      std::ranges::find(all, network.graph().head.output->name + ".bias",
                        &Parameter::name)
          ->Stored();
  const StoredWeights before{bias.values.clone(), bias.rest.defined()
                                                      ? bias.rest.clone()
                                                      : at::Tensor()};
  bias.Write(bias.Read().add(shift));
  return [bias, before] {
    bias.values.copy_(before.values);
    if (bias.rest.defined()) bias.rest.copy_(before.rest);
  };
}

}  // namespace rankfold
