// The steps of merging cores, each for all layers in one launch. The lists
// travel as the kernel's argument, so a captured graph holds them.

#include "kernels/cuda/tiles.h"

namespace rankfold::fused::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kEntriesInThread = 8;
// Of a sum that is split.
constexpr int kDepthInWarp = 4 * kTile;

template <typename Item>
struct List {
  static constexpr int kMost = 256;

  // The item that this block works on.
  __device__ int Own() const {
    int index = 0;
    for (int step = kMost / 2; step > 0; step /= 2) {
      if (first_block[index + step] <= BlockX()) index += step;
    }
    return index;
  }

  Item at[kMost];
  int first_block[kMost];
};
static_assert(sizeof(List<GatedCore>) < 32000, "the limit for arguments");

// A thread takes a few neighbouring rows of one column, which have one gate.
constexpr int ThreadsOf(const GatedCore& core) {
  return core.size == 0 ? 0
                        : Tiles(core.size / core.right_rank, kEntriesInThread) *
                              core.right_rank;
}

template <bool kBackward>
__global__ void ApplyGates(const __grid_constant__ List<GatedCore> cores) {
  const int index = cores.Own();
  const GatedCore& core = cores.at[index];
  const int own = (BlockX() - cores.first_block[index]) * kThreads + Thread();
  if (own >= ThreadsOf(core)) return;
  const int column = own % core.right_rank;
  const int first = (own - column) * kEntriesInThread + column;
  const float gate = core.gate == nullptr ? 1 : core.gate[column];
  const Destination to = core.gradient;
  // All loads come before the first store.
  float values[kEntriesInThread] = {};
  float gradients[kEntriesInThread] = {};
  float earlier[kEntriesInThread] = {};
  for (int k = 0; k < kEntriesInThread; ++k) {
    const int i = first + k * core.right_rank;
    if (i >= core.size) break;
    values[k] = Read(core.values, i);
    if (kBackward) gradients[k] = core.gated[i];
    if (kBackward && to.add) earlier[k] = Read({to.data, to.bf16}, i);
  }
  float sum = 0;
  for (int k = 0; k < kEntriesInThread; ++k) {
    const int i = first + k * core.right_rank;
    if (i >= core.size) break;
    if (kBackward) {
      sum += gradients[k] * values[k];
      Write(earlier[k] + gradients[k] * gate, {to.data, to.bf16}, i);
    } else {
      core.gated[i] = values[k] * gate;
    }
  }
  if (core.gate_gradient != nullptr) {
    atomicAdd(core.gate_gradient + column, sum);
  }
}

constexpr int SplitsOf(const SmallProduct& product, bool add) {
  return add ? Tiles(product.depth, kDepthInWarp) : 1;
}

constexpr int PiecesOf(const SmallProduct& product, bool add) {
  return Tiles(product.rows, kTile) * Tiles(product.columns, kTile) *
         SplitsOf(product, add);
}

// A warp takes a tile of a result, or a part of that tile's sum.
__global__ void SmallProducts(
    const __grid_constant__ List<SmallProduct> products, bool add) {
  const int index = products.Own();
  const SmallProduct& p = products.at[index];
  const int across = Tiles(p.columns, kTile);
  const int down = Tiles(p.rows, kTile);
  const int piece = (BlockX() - products.first_block[index]) * kWarps + Warp();
  if (piece >= PiecesOf(p, add)) return;
  const int column = piece % across * kTile;
  const int row = piece / across % down * kTile;
  const int begin = piece / across / down * kDepthInWarp;
  const int end = add ? Least(begin + kDepthInWarp, p.depth) : p.depth;
  const auto load = [&](SmallProduct::Operand from, int first, int rows,
                        int depth) {
    return Round<float>(Gather([&](int i, int k) {
      return first + i < rows && depth + k < end
                 ? from.data[(first + i) * from.row_stride +
                             (depth + k) * from.depth_stride]
                 : 0.0F;
    }));
  };
  Sums sums{};
#pragma unroll 2
  for (int depth = begin; depth < end; depth += kTile) {
    MultiplyAdd(sums, load(p.a, row, p.rows, depth),
                load(p.b, column, p.columns, depth));
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (row + RowOf(i) >= p.rows || column + ColumnOf(i) >= p.columns) continue;
    float* to = &p.c[(row + RowOf(i)) * p.columns + column + ColumnOf(i)];
    if (add) {
      atomicAdd(to, sums.at[i]);
    } else {
      *to = sums.at[i];
    }
  }
}

// `measure` gives the blocks that an item fills, and adds its cost.
template <auto kKernel, typename Item, typename Measure, typename... Rest>
void LaunchLists(const Queue& queue, std::span<const Item> items,
                 const Measure& measure, const Rest&... rest) {
  while (!items.empty()) {
    const size_t count = std::min<size_t>(items.size(), List<Item>::kMost);
    List<Item> list{};
    Cost cost{};
    int blocks = 0;
    for (size_t i = 0; i < List<Item>::kMost; ++i) {
      list.first_block[i] = blocks;
      if (i >= count) continue;
      list.at[i] = items[i];
      blocks += measure(items[i], cost);
    }
    Launch<kKernel>(queue, {dim3(blocks), kThreads}, cost, list, rest...);
    items = items.subspan(count);
  }
}

int MeasureCore(const GatedCore& core, Cost& cost) {
  cost.bytes += core.size * (4 + BytesEach(core.values.bf16));
  return Tiles(ThreadsOf(core), kThreads);
}

}  // namespace

void GateCores(const Queue& queue, std::span<const GatedCore> cores) {
  LaunchLists<ApplyGates<false>>(queue, cores, MeasureCore);
}

void GateCoresBackward(const Queue& queue, std::span<const GatedCore> cores) {
  LaunchLists<ApplyGates<true>>(queue, cores, MeasureCore);
}

void MultiplyAll(const Queue& queue, std::span<const SmallProduct> products,
                 bool add) {
  LaunchLists<SmallProducts>(
      queue, products,
      [&](const SmallProduct& p, Cost& cost) {
        const int64_t entries = int64_t{p.rows} * p.columns;
        cost.flops += 2 * entries * p.depth;
        cost.bytes += 4 * (entries + int64_t{p.rows + p.columns} * p.depth);
        return Tiles(PiecesOf(p, add), kWarps);
      },
      add);
}

}  // namespace rankfold::fused::cuda
