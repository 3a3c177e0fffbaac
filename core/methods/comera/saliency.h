#ifndef RANKFOLD_CORE_METHODS_COMERA_SALIENCY_H_
#define RANKFOLD_CORE_METHODS_COMERA_SALIENCY_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "core/layers/tensor_trains.h"

namespace rankfold {

// Estimates how much the loss would rise without each unit of rank: a running
// mean of the squared gradient of its gate, which stays at 1.
class Saliency {
 public:
  // `trains` must outlive this. The mean is over about `steps` steps.
  Saliency(const TensorTrains& trains, double steps);

  // Takes a step's gradient of the gates. Reads nothing back.
  void Add(const at::Tensor& gradient);

  // Follows a compaction, before which the gates `was_live` were alive.
  void Compact(const at::Tensor& was_live);

  // Shaped like the gates.
  const at::Tensor& scores() const { return scores_; }

 private:
  const TensorTrains& trains_;
  double steps_;
  at::Tensor scores_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_COMERA_SALIENCY_H_
