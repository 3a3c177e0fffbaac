#include "kernels/cuda/launch.h"

namespace rankfold::fused::cuda {
namespace {

// A block has one token, and a thread one pair of entries at a time.
__global__ void RotationKernel(Rotation layer, Matrix output) {
  const int half = static_cast<int>(layer.cos_sin.columns / 2);
  const float* from = layer.input.Row(blockIdx.x);
  const float* cos_sin = layer.cos_sin.Row(blockIdx.x);
  float* to = output.Row(blockIdx.x);
  for (int pair = Thread(); pair < output.columns / 2; pair += kThreads) {
    const int angle = pair % half;
    const int first = 2 * pair - angle;
    const float sine = cos_sin[half + angle] * layer.direction;
    to[first] = from[first] * cos_sin[angle] - from[first + half] * sine;
    to[first + half] = from[first + half] * cos_sin[angle] + from[first] * sine;
  }
}

}  // namespace

void CudaPasses::Forward(const Rotation& layer, Matrix output) const {
  Launch(runtime_, RotationKernel, Blocks(output.rows, 1), layer, output);
}

}  // namespace rankfold::fused::cuda
