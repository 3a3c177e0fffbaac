#ifndef RANKFOLD_KERNELS_AUTOCAST_H_
#define RANKFOLD_KERNELS_AUTOCAST_H_

#include <ATen/core/Tensor.h>

namespace rankfold {

// While it lives, this thread's matrix products on `device` take BF16 operands
// and give BF16 results, or without `bf16` are left alone. In-place operators
// and the backward passes of custom functions must cast for themselves.
class Autocast {
 public:
  Autocast(at::Device device, bool bf16);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  at::DeviceType device_;
  bool before_;
};

// `x` in the type that a product would take it in.
at::Tensor AsOperand(const at::Tensor& x);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_AUTOCAST_H_
