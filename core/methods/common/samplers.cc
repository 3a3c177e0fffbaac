#include "core/methods/common/samplers.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_eigh.h>
#include <ATen/ops/linalg_qr.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/randperm.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/hash.h"
#include "core/methods/common/decompose.h"

namespace rankfold {

using at::Tensor;

at::Generator GeneratorFor(int64_t seed, int64_t round, size_t layer) {
  return at::detail::createCPUGenerator(Combine(Combine(seed, round), layer));
}

Tensor DrawSubspace(v1::Sampler sampler, const Subspace& shape,
                    const at::Generator& generator) {
  const auto [inputs, rank, scale] = shape;
  const double variance = scale / static_cast<double>(rank);
  const double length = std::sqrt(variance * static_cast<double>(inputs));
  if (sampler == v1::SAMPLER_COORDINATE) {
    const Tensor chosen = at::randperm(inputs, generator).narrow(0, 0, rank);
    return at::zeros({inputs, rank}).scatter_(0, chosen.unsqueeze(0), length);
  }
  const Tensor normal = at::randn({inputs, rank}, generator);
  if (sampler == v1::SAMPLER_GAUSSIAN) return normal * std::sqrt(variance);
  // QR's own choice of signs is not uniform.
  const auto [q, r] = at::linalg_qr(normal);
  return (q * r.new_full({rank}, length).copysign(r.diagonal())).contiguous();
}

std::vector<double> OptimalProbabilities(std::span<const double> spectrum,
                                         int64_t rank) {
  const int64_t size = std::ssize(spectrum);
  std::vector<int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return -spectrum[i]; });
  const auto root = [&](int64_t place) {
    return std::sqrt(std::max(spectrum[order[place]], 0.0));
  };
  std::vector<double> tails(size + 1);
  for (int64_t place = size - 1; place >= 0; --place) {
    tails[place] = tails[place + 1] + root(place);
  }
  // From the largest down, each takes its share of what is left, up to 1.
  std::vector<double> probabilities(size);
  auto left = static_cast<double>(rank);
  for (int64_t place = 0; place < size; ++place) {
    const double share = tails[place] > 0
                             ? root(place) / tails[place]
                             : 1 / static_cast<double>(size - place);
    left -= probabilities[order[place]] = std::min(1.0, left * share);
  }
  return probabilities;
}

std::vector<int64_t> DrawSystematically(std::span<const double> probabilities,
                                        int64_t rank, double offset) {
  std::vector<int64_t> drawn;
  const int64_t size = std::ssize(probabilities);
  double sum = 0;
  for (int64_t i = 0; i < size && std::ssize(drawn) < rank; ++i) {
    sum += probabilities[i];
    // The second case makes up for a total that rounding has left short.
    if (sum > offset + static_cast<double>(drawn.size()) ||
        size - i == rank - std::ssize(drawn)) {
      drawn.push_back(i);
    }
  }
  return drawn;
}

Tensor DrawOptimalSubspace(const Tensor& gram, const Subspace& shape,
                           const at::Generator& generator, double floor) {
  const auto [values, vectors] = DecomposeGradient(
      gram, [](const Tensor& tame) { return at::linalg_eigh(tame); });
  const Tensor spectrum = values.to(at::kCPU, at::kDouble).contiguous();
  std::vector<double> probabilities = OptimalProbabilities(
      {spectrum.const_data_ptr<double>(), static_cast<size_t>(shape.inputs)},
      shape.rank);
  const double even =
      static_cast<double>(shape.rank) / static_cast<double>(shape.inputs);
  for (double& each : probabilities) each = std::lerp(each, even, floor);
  const Tensor drawn = at::tensor(
      DrawSystematically(probabilities, shape.rank,
                         at::rand({}, generator, at::kDouble).item<double>()));
  const Tensor lengths =
      (shape.scale / at::tensor(probabilities).index_select(0, drawn)).sqrt();
  return (vectors.cpu().index_select(1, drawn) * lengths).to(at::kFloat);
}

}  // namespace rankfold
