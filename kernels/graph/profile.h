#ifndef RANKFOLD_KERNELS_GRAPH_PROFILE_H_
#define RANKFOLD_KERNELS_GRAPH_PROFILE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "kernels/graph/accelerator.h"

namespace rankfold {

struct KernelTime {
  int64_t launches = 0;
  double seconds = 0;
};

// The kernels that `work` runs, inside graphs too, by name. Where the device is
// the host, these are operators, each with the time of those that it calls.
// Launches stay slower afterwards.
std::map<std::string, KernelTime> ProfileKernels(
    Accelerator& accelerator, const std::function<void()>& work);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_GRAPH_PROFILE_H_
