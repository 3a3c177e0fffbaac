#ifndef RANKFOLD_CORE_METHODS_COMMON_SAMPLERS_H_
#define RANKFOLD_CORE_METHODS_COMMON_SAMPLERS_H_

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// The random subspaces of arXiv 2603.20632. A draw V is an FP32 matrix on the
// host, and the mean of V V^T is `scale` times the identity.
struct Subspace {
  int64_t inputs, rank;
  double scale = 1;
};

// Depends on its arguments alone, so a resumed job draws what the first would.
at::Generator GeneratorFor(int64_t seed, int64_t round, size_t layer);

// The optimal sampler draws as Haar-Stiefel here, for it knows no gradient.
at::Tensor DrawSubspace(v1::Sampler sampler, const Subspace& shape,
                        const at::Generator& generator);

// `gram` estimates the mean of G^T G. The share `floor` of the probability is
// spread evenly, since a direction that is never drawn would bias the estimate.
at::Tensor DrawOptimalSubspace(const at::Tensor& gram, const Subspace& shape,
                               const at::Generator& generator,
                               double floor = 0.1);

// The probabilities, adding up to `rank`, with the least sum of spectrum[i] /
// probability[i].
std::vector<double> OptimalProbabilities(std::span<const double> spectrum,
                                         int64_t rank);

// Exactly `rank` indices, each with its probability if `offset` is uniform in
// [0, 1). Weighted draws without replacement would not have those.
std::vector<int64_t> DrawSystematically(std::span<const double> probabilities,
                                        int64_t rank, double offset);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_COMMON_SAMPLERS_H_
