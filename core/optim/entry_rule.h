#ifndef RANKFOLD_CORE_OPTIM_ENTRY_RULE_H_
#define RANKFOLD_CORE_OPTIM_ENTRY_RULE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "core/layers/parameters.h"
#include "kernels/kernels.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// What changes from update to update, as FP32 scalars.
struct Controls {
  at::Tensor rate;
  // From 1.
  at::Tensor step;
  at::Tensor gradient_scale;
};

// Flat tensors of one length, but for `ranges`.
struct Entries {
  StoredWeights weights;
  // An update zeroes them.
  at::Tensor gradients;
  // Of the rule's StateTypes.
  std::vector<at::Tensor> state;
  // From the rule's AddRanges.
  at::Tensor ranges;
};

// Additions to the gradient, which only AdamW takes. Both are optional.
struct Penalties {
  // A scalar. Adds l2 * value.
  at::Tensor l2;
  // Flat.
  at::Tensor pull;
};

// AdamW or SGD, which treat every entry alone.
class EntryRule {
 public:
  EntryRule(v1::OptimizerSpec spec, v1::Precision precision,
            const Kernels& kernels);

  std::vector<at::ScalarType> StateTypes(at::ScalarType weights) const;
  // Undefined unless the moments are FP8.
  at::Tensor AddRanges(Parameters& parameters, const std::string& name,
                       int64_t entries) const;

  // For BF16 weights it returns the DescentSums.
  at::Tensor Apply(const Entries& entries, const Controls& controls,
                   double weight_decay, const Penalties& penalties = {}) const;

 private:
  v1::OptimizerSpec spec_;
  v1::Precision precision_;
  const Kernels& kernels_;
};

// Plain gradient descent, which returns as EntryRule::Apply does.
at::Tensor Descend(const Entries& entries, const Controls& controls,
                   double weight_decay);

// The sum of the squares, in FP32 and with no wide copy of the whole.
at::Tensor SumOfSquares(const at::Tensor& contiguous);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_OPTIM_ENTRY_RULE_H_
