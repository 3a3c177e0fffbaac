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
  // Counts the warps' tensor-core instructions.
  int64_t products = 0;
};

Settings& CurrentSettings();

struct Index {
  unsigned x, y, z;
};

// Of the running thread.
extern Index thread_index;
extern Index block_index;
extern Index grid_size;

inline unsigned Lane() { return thread_index.x % kWarp; }

// Aborts if threads wait for a barrier that others will never reach.
void RunGrid(Index grid, unsigned threads, size_t shared_bytes,
             const std::function<void()>& kernel);

void SyncBlock();
void SyncWarp();

// The block's shared memory: exactly its bytes on the heap, at first all NaN.
void* SharedMemory();
bool IsShared(const void* address);

// Each of a warp's threads gives one, and gets all 32. They last until its next
// call.
struct Message {
  uint32_t words[6];
};
const Message* Exchange(const Message& own);

// A copy's destination is NaN from its start until its thread waits for it.
void CopyAsync(void* to, const void* from, bool inside);
void CommitCopies();
void WaitForCopies(size_t pending);

// Aborts with `message` unless `condition` holds.
void Require(bool condition, const char* message);

}  // namespace host_cuda

#endif  // RANKFOLD_TESTS_HOST_CUDA_HOST_CUDA_H_
