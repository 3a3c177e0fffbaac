#ifndef RANKFOLD_KERNELS_GRAPH_TRAINABLE_H_
#define RANKFOLD_KERNELS_GRAPH_TRAINABLE_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace rankfold {

// A training step that is a function of device tensors alone.
struct Trainable {
  // Returns a short vector of figures, such as the loss.
  std::function<at::Tensor(const std::vector<at::Tensor>& inputs)> step;
  // Every tensor that a step changes in place.
  std::function<std::vector<at::Tensor>()> state;
};

// A copy of some device tensors, kept on the host.
class Snapshot {
 public:
  explicit Snapshot(std::vector<at::Tensor> tensors)
      : tensors_(std::move(tensors)) {
    for (const at::Tensor& tensor : tensors_) {
      copies_.push_back(tensor.detach().to(at::Device(at::kCPU),
                                           tensor.scalar_type(),
                                           /*non_blocking=*/false,
                                           /*copy=*/true));
    }
  }

  // Into the same storage, which graphs refer to.
  void Restore() const {
    for (size_t i = 0; i < tensors_.size(); ++i) {
      tensors_[i].detach().copy_(copies_[i]);
    }
  }

  const std::vector<at::Tensor>& copies() const { return copies_; }

 private:
  std::vector<at::Tensor> tensors_, copies_;
};

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_GRAPH_TRAINABLE_H_
