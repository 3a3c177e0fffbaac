#ifndef RANKFOLD_TESTS_HOST_CUDA_HOST_CUDA_H_
#define RANKFOLD_TESTS_HOST_CUDA_HOST_CUDA_H_

#include <cstddef>
#include <cstdint>
#include <functional>

// Runs CUDA kernels on the host, one block at a time. Each thread is a fiber
// that runs until it must wait. A warp runs as far ahead of the others as its
// barriers allow, so a missing barrier gives a wrong result in some order.

namespace host_cuda {

inline constexpr unsigned kWarp = 32;

// Of blocks, of a block's warps, and of a warp's threads.
enum class Order : uint8_t { kForward, kBackward, kShuffled };

struct Settings {
  Order order = Order::kForward;
  // Without rounding, a test can hold TF32 kernels to FP32's tolerance.
  bool round_to_tf32 = true;
};

Settings& CurrentSettings();

struct Index {
  unsigned x, y, z;
};

// Of the running thread.
extern Index thread_index;
extern Index block_index;

// Aborts if threads wait for a barrier that others will never reach.
void RunGrid(Index grid, unsigned threads, const std::function<void()>& kernel);

void SyncBlock();
void SyncWarp();

// The block's shared memory: exactly `bytes` on the heap, at first all NaN.
void* SharedMemory(size_t bytes);

// Room for 512 values that the warp's threads exchange.
float* WarpMailbox();

// Aborts with `message` unless `condition` holds.
void Require(bool condition, const char* message);

}  // namespace host_cuda

#endif  // RANKFOLD_TESTS_HOST_CUDA_HOST_CUDA_H_
