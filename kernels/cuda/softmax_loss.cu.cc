#include <cfloat>
#include <cmath>

#include "kernels/cuda/block_reduce.h"
#include "kernels/cuda/numbers.h"

namespace rankfold::fused::cuda {
namespace {

constexpr int kThreads = 256;

__device__ float Exp(float x) { return ptx::Exp2(1.44269504F * x); }

// A block for each row.
template <typename T>
__global__ void CrossEntropy(SoftmaxLoss layer) {
  T* row = As<T>(layer.logits).At(BlockX(), 0);
  const auto label = static_cast<int>(layer.labels[BlockX()]);
  const auto read = [&](int column) {
    Eight logits = ReadVector<8>(row + column);
    for (int i = 0; i < 8; ++i) {
      if (column + i >= layer.classes) {
        logits.at[i] = -INFINITY;
      } else if (layer.bias != nullptr) {
        logits.at[i] += layer.bias[column + i];
      }
    }
    return logits;
  };
  const int columns = layer.logits.columns;
  if (label < 0) {
    for (int column = 8 * Thread(); column < columns; column += 8 * kThreads) {
      WriteVector<8>({}, row + column);
    }
    return;
  }
  float own_largest = -FLT_MAX;
  float own_total = 0;
#pragma unroll 2
  for (int column = 8 * Thread(); column < columns; column += 8 * kThreads) {
    const Eight logits = read(column);
    float next = own_largest;
    for (const float logit : logits.at) next = fmaxf(next, logit);
    own_total *= Exp(own_largest - next);
    own_largest = next;
    for (const float logit : logits.at) own_total += Exp(logit - next);
  }
  const float largest = BlockMax<kThreads>(own_largest);
  const float total =
      BlockSum<kThreads>(own_total * Exp(own_largest - largest));
  const float share = 1 / static_cast<float>(*layer.counted);
  const float inverse = 1 / total;
#pragma unroll 2
  for (int column = 8 * Thread(); column < columns; column += 8 * kThreads) {
    Eight values = read(column);
    for (int i = 0; i < 8; ++i) {
      const float below = values.at[i] - largest;
      const bool right = column + i == label;
      if (right) atomicAdd(layer.loss, (logf(total) - below) * share);
      values.at[i] = (Exp(below) * inverse - (right ? 1.0F : 0.0F)) * share;
    }
    WriteVector(values, row + column);
  }
}

}  // namespace

void Forward(const Queue& queue, const SoftmaxLoss& layer) {
  WithType(layer.bf16, [&]<typename T>() {
    Launch<CrossEntropy<T>>(
        queue,
        {dim3(layer.logits.rows), kThreads, sizeof(ReduceMemory<kThreads>)},
        {0, 2 * BytesEach(layer.bf16) * Entries(layer.logits)}, layer);
  });
}

}  // namespace rankfold::fused::cuda
