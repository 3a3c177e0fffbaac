#ifndef RANKFOLD_KERNELS_CPU_PARALLEL_H_
#define RANKFOLD_KERNELS_CPU_PARALLEL_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/matrix.h"

namespace rankfold::fused::cpu {

// Tokens in a tile: a multiple of every micro-kernel's rows.
inline constexpr int64_t kTokenTile = 48;

// In a feed-forward layer, a panel of hidden units meets a whole group of
// tokens before the next panel is loaded. The panel stays in the first-level
// cache, the group in the second.
inline constexpr int64_t kPanel = 64;
inline constexpr int64_t kGroup = 8 * kTokenTile;

// The number of OpenMP threads, which LibTorch shares.
int Threads();

// Splits [0, size) evenly among the threads, giving each at least `grain`.
// The split depends only on the thread count, so sums have a fixed order.
// Denormal numbers count as 0 inside `work`, which must not throw.
void InParallel(int64_t size, int64_t grain,
                absl::FunctionRef<void(int part, Range)> work);

// Threads that split the tokens each read all the weights, and sum a whole
// gradient for them. With few tokens it is cheaper to split the columns.
bool SplitsColumns(int64_t tokens, int64_t columns);

// InParallel in whole panels.
void InPanels(int64_t columns, absl::FunctionRef<void(int part, Range)> work);

// For items of unequal cost that share no sum: each goes to the next free
// thread.
void EachInParallel(int64_t count, absl::FunctionRef<void(int64_t)> work);

template <typename Visit>
void ForEachTile(Range range, int64_t tile, const Visit& visit) {
  for (int64_t begin = range.begin; begin < range.end(); begin += tile) {
    visit(Range{begin, std::min(tile, range.end() - begin)});
  }
}

// A matrix to which every part of an InParallel adds, each in its own copy.
class PartialSums {
 public:
  PartialSums(int64_t rows, int64_t columns);

  // Zeros. Each part calls this once, from its own thread.
  Matrix Start(int part);

  // Adds the parts in order. Call once, after the parallel work.
  ConstMatrix Total();

 private:
  int64_t rows_;
  int64_t columns_;
  std::vector<Buffer> buffers_;
  std::vector<Matrix> parts_;
};

}  // namespace rankfold::fused::cpu

#endif  // RANKFOLD_KERNELS_CPU_PARALLEL_H_
