#ifndef RANKFOLD_CORE_OPTIM_ADAMW_H_
#define RANKFOLD_CORE_OPTIM_ADAMW_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <vector>

#include "core/layers/parameters.h"
#include "kernels/kernels.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// How a method shapes one update. Its penalties enter as gradients, so they
// need no backward pass. Any tensor may be undefined.
struct UpdateTerms {
  struct Group {
    // A multiple of the learning rate.
    double rate_scale = 1;
    // A scalar. Adds l2 * value to the gradient.
    at::Tensor l2;
    // Flat, like the group. Added to the gradient.
    at::Tensor pull;
  };

  // A scalar that multiplies the task's gradient, after clipping.
  at::Tensor loss_weight;
  std::map<Role, Group> groups;
};

// AdamW with clipping and a warm-up, linear-decay schedule. The step count and
// the rate live in tensors, so an update reads nothing back.
class AdamW {
 public:
  // Packs `parameters`, which must be complete.
  AdamW(v1::OptimizerSpec spec, int64_t total_steps, Parameters& parameters,
        const Kernels& kernels);

  // Leaves the gradients at zero.
  void Update(const UpdateTerms& terms);

  // The rate of the latest update, as a scalar.
  const at::Tensor& learning_rate() const { return rate_; }

  // What an update changes, apart from the parameters' buffers.
  std::vector<at::Tensor> State() const { return {step_, rate_}; }

 private:
  at::Tensor ClipScale() const;

  v1::OptimizerSpec spec_;
  int64_t total_steps_;
  Parameters& parameters_;
  const Kernels& kernels_;
  // FP64, because FP32 stops counting at 2^24.
  at::Tensor step_;
  at::Tensor rate_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_OPTIM_ADAMW_H_
