#ifndef RANKFOLD_KERNELS_GPU_OPERATION_H_
#define RANKFOLD_KERNELS_GPU_OPERATION_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "kernels/cuda/cuda_passes.h"
#include "kernels/kernels.h"

namespace rankfold::fused::gpu {

using Tensors = std::vector<at::Tensor>;

struct Context {
  at::ScalarType type() const { return bf16 ? at::kBFloat16 : at::kFloat; }

  cuda::Queue queue;
  // Of activations.
  bool bf16;
  SavedAs saved;
};

// A differentiable argument.
struct Input {
  // Where a kernel is to put the gradient. For a leaf that has a buffer, that
  // is the buffer, and autograd never sees it.
  cuda::Destination Gradient();
  cuda::Numbers Numbers() const;

  // Contiguous, and detached. It may be undefined.
  at::Tensor value;
  bool wanted = false;
  bool buffered = false;
  at::Tensor gradient;
};

// A forward and a backward pass, and what the first keeps for the second.
class Operation {
 public:
  explicit Operation(const Context& context) : context_(context) {}
  virtual ~Operation() = default;

  virtual Tensors Forward() = 0;
  // Gives each wanted input its gradient. It is called once.
  virtual void Backward(const Tensors& incoming) = 0;

  // Whether Repeat gives the output again at little cost, so that the next
  // operation need not keep it.
  virtual bool repeatable() const { return false; }
  virtual at::Tensor Repeat() { return {}; }

  // Runs it as one node of autograd.
  friend Tensors Run(const std::shared_ptr<Operation>& operation,
                     const Tensors& inputs);
  friend class Node;

 protected:
  // For a first input that is a wide activation. Forward calls the first at its
  // end. After that, the second gives the input back, to the saved precision.
  void SaveActivation();
  at::Tensor RestoreActivation() const;

  const Context context_;
  std::vector<Input> inputs_;

 private:
  bool recording_ = false;
  // The repeatable operation that made the first input.
  std::shared_ptr<Operation> source_;
  at::Tensor saved_, scales_;
};

Tensors Run(const std::shared_ptr<Operation>& operation, const Tensors& inputs);

// Itself, or a copy if it is a view that does not start at a multiple of 16
// bytes.
at::Tensor Aligned(const at::Tensor& tensor);

// Of a contiguous matrix.
cuda::Activations ActivationsOf(const at::Tensor& matrix);

}  // namespace rankfold::fused::gpu

#endif  // RANKFOLD_KERNELS_GPU_OPERATION_H_
