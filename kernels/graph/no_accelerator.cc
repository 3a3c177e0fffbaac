#include <memory>
#include <stdexcept>

#include "kernels/graph/accelerator.h"

namespace rankfold {

std::unique_ptr<Accelerator> OpenAccelerator() {
  throw std::runtime_error("this worker has no CUDA; run `./run build --cuda`");
}

}  // namespace rankfold
