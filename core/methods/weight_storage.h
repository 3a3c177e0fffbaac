#ifndef RANKFOLD_CORE_METHODS_WEIGHT_STORAGE_H_
#define RANKFOLD_CORE_METHODS_WEIGHT_STORAGE_H_

#include "core/layers/layers.h"
#include "core/schema/model_size.h"

namespace rankfold {

inline NamedTensors CopiesOnHost(NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) {
    tensor = tensor.detach().to(at::kCPU, at::kFloat, /*non_blocking=*/false,
                                /*copy=*/true);
  }
  return tensors;
}

// How a method holds a model's matrices. A forward pass needs nothing else of
// it.
class WeightStorage : public LayerFactory {
 public:
  // These two enclose forward passes that are not part of a training step.
  virtual void BeforeForward() {}
  virtual void AfterForward() {}

  virtual LayerRanks Ranks() const { return {}; }
  // The tensors of `model.safetensors`.
  virtual NamedTensors Export() const = 0;
  // The same in the middle of a run, as copies on the host.
  virtual NamedTensors Snapshot() const { return CopiesOnHost(Export()); }
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_WEIGHT_STORAGE_H_
