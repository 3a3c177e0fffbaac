#include <cmath>

#include "kernels/cuda/block_reduce.h"
#include "kernels/cuda/numbers.h"

namespace rankfold::fused::cuda {
namespace {

constexpr int kThreads = 256;

struct Buffers {
  static constexpr size_t kMost = 32;

  Clipping::Buffer at[kMost];
  int count;
};

// The buffer is aligned to 16 bytes.
template <typename T>
__device__ float OwnSquares(const T* gradients, int64_t size) {
  const int64_t own = int64_t{BlockX()} * kThreads + Thread();
  const int64_t whole = size / 8;
  float sum = 0;
#pragma unroll 4
  for (int64_t i = own; i < whole; i += int64_t{gridDim.x} * kThreads) {
    const Eight values = ReadVector<8>(gradients + 8 * i);
    for (const float value : values.at) sum += value * value;
  }
  if (8 * whole + own >= size) return sum;
  const float last = Read(gradients + 8 * whole + own);
  return sum + last * last;
}

// The block that ends last, of all `blocks`, has the whole sum.
__global__ void ClipScale(const __grid_constant__ Buffers buffers,
                          Clipping clipping, int blocks) {
  float squares = 0;
  for (int i = 0; i < buffers.count; ++i) {
    const auto [gradients, size] = buffers.at[i];
    squares +=
        gradients.bf16
            ? OwnSquares(static_cast<const Bf16*>(gradients.data), size)
            : OwnSquares(static_cast<const float*>(gradients.data), size);
  }
  squares = BlockSum<kThreads>(squares);
  if (Thread() > 0) return;
  atomicAdd(clipping.scratch, squares);
  __threadfence();
  if (atomicAdd(clipping.scratch + 1, 1.0F) < static_cast<float>(blocks - 1)) {
    return;
  }
  __threadfence();
  const float norm = sqrtf(atomicAdd(clipping.scratch, 0.0F));
  *clipping.norm = norm;
  // A NaN stays one.
  *clipping.scale = norm <= clipping.most ? 1 : clipping.most / norm;
}

}  // namespace

void Clip(const Queue& queue, std::span<const Clipping::Buffer> buffers,
          const Clipping& clipping) {
  int64_t largest = 1;
  for (const auto& buffer : buffers) largest = std::max(largest, buffer.size);
  const int blocks =
      Least(Tiles(largest, int64_t{32} * kThreads), 4 * queue.multiprocessors);
  const int launches = std::max(1, Tiles(std::ssize(buffers), Buffers::kMost));
  for (int launch = 0; launch < launches; ++launch) {
    Buffers some{};
    Cost cost{};
    for (const auto& buffer :
         buffers.first(std::min(buffers.size(), Buffers::kMost))) {
      some.at[some.count++] = buffer;
      cost.bytes += buffer.size * BytesEach(buffer.gradients.bf16);
    }
    buffers = buffers.subspan(some.count);
    Launch<ClipScale>(queue,
                      {dim3(blocks), kThreads, sizeof(ReduceMemory<kThreads>)},
                      cost, some, clipping, blocks * launches);
  }
}

}  // namespace rankfold::fused::cuda
