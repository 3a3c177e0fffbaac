#include "kernels/autocast.h"

#include <ATen/autocast_mode.h>

namespace rankfold {

Autocast::Autocast(at::Device device, bool bf16)
    : device_(device.type()),
      before_(at::autocast::is_autocast_enabled(device_)) {
  at::autocast::set_autocast_dtype(device_, at::kBFloat16);
  // A weight's cached copy would outlive its step, and a graph's pool.
  at::autocast::set_autocast_cache_enabled(false);
  at::autocast::set_autocast_enabled(device_, bf16);
}

Autocast::~Autocast() { at::autocast::set_autocast_enabled(device_, before_); }

at::Tensor AsOperand(const at::Tensor& x) {
  return at::autocast::is_autocast_enabled(x.device().type())
             ? x.to(at::kBFloat16)
             : x;
}

}  // namespace rankfold
