#include <cmath>

#include "kernels/cuda/launch.h"

namespace rankfold::fused::cuda {
namespace {

struct Constants {
  // 1 - beta, and log(beta). FP32 cannot hold beta itself closely enough.
  float first_blend, second_blend, first_log, second_log;
  float epsilon, weight_decay;
};

// The rate and the step are read from device memory, so a graph can replay
// this.
__global__ void AdamKernel(AdamSpan span, const float* controls, Constants c) {
  const int64_t i = Item();
  if (i >= span.size) return;
  const float rate = controls[0];
  const float step = controls[1];
  const float value = span.values[i];
  float gradient = span.gradients[i] * controls[2] + value * controls[3];
  if (span.pull != nullptr) gradient += span.pull[i];
  float first = span.first_moments[i];
  float second = span.second_moments[i];
  first += (gradient - first) * c.first_blend;
  second += (gradient * gradient - second) * c.second_blend;
  const float root = sqrtf(second / -expm1f(step * c.second_log)) + c.epsilon;
  span.values[i] = value * (1 - rate * c.weight_decay) -
                   rate * first / -expm1f(step * c.first_log) / root;
  span.first_moments[i] = first;
  span.second_moments[i] = second;
  span.gradients[i] = 0;
}

}  // namespace

void CudaPasses::AdamW(const AdamSpan& span, const AdamRule& rule) const {
  const auto narrow = [](double x) { return static_cast<float>(x); };
  Launch(runtime_, AdamKernel, Blocks(span.size, kThreads), span, rule.controls,
         {narrow(1 - rule.beta1), narrow(1 - rule.beta2),
          narrow(std::log(rule.beta1)), narrow(std::log(rule.beta2)),
          narrow(rule.epsilon), narrow(rule.weight_decay)});
}

}  // namespace rankfold::fused::cuda
