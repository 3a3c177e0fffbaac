#include "core/optim/adalomo.h"

#include <ATen/TensorOperators.h>

#include <vector>

#include "absl/strings/str_cat.h"

namespace rankfold {
namespace {

using at::Tensor;

constexpr double kLeastSquare = 1e-30;
// Lets a tensor that starts at 0 move.
constexpr double kLeastSize = 1e-3;
constexpr double kForgetting = -0.8;

Tensor RootMeanSquare(const Tensor& tensor) {
  return (SumOfSquares(tensor) / tensor.numel()).sqrt();
}

// Updates the `means` of each axis, and divides `gradient` by their roots.
void Normalise(const Tensor& gradient, const std::vector<Tensor>& means,
               const Tensor& step) {
  const Tensor share = step.pow(kForgetting);
  const Tensor squares = gradient.square();
  if (means.size() == 1) {
    gradient.mul_(means[0].lerp_(squares + kLeastSquare, share).rsqrt());
    return;
  }
  const Tensor& rows = means[0].lerp_(squares.mean(1) + kLeastSquare, share);
  const Tensor& columns = means[1].lerp_(squares.mean(0) + kLeastSquare, share);
  gradient.mul_((rows.rsqrt() * rows.mean().sqrt()).unsqueeze(1))
      .mul_(columns.rsqrt());
}

}  // namespace

OwnRule MakeAdaLomo(const Parameter& parameter, double weight_decay,
                    Parameters& parameters) {
  std::vector<Tensor> means;
  for (const int64_t size : parameter.value.sizes()) {
    means.push_back(parameters.AddBuffer(
        absl::StrCat(parameter.name, ".squares.", means.size()), {size}));
  }
  return [&parameter, means, weight_decay](const Tensor& gradient,
                                           const Controls& controls) {
    const StoredWeights weights = parameter.Stored();
    const Tensor change = Widened(gradient).contiguous();
    Normalise(change, means, controls.step);
    const Tensor rate =
        controls.rate * RootMeanSquare(weights.values).clamp_min(kLeastSize);
    change.mul_(-rate / RootMeanSquare(change).clamp_min(1));
    if (weight_decay > 0) {
      change.addcmul_(weights.Read(), rate, -weight_decay);
    }
    return weights.Add(change);
  };
}

}  // namespace rankfold
