// A block merges one run of cores. The runs travel as the kernel's argument, so
// a captured graph holds them and nothing has to be copied to the device.

#include <vector>

#include "kernels/cuda/block_product.h"

namespace rankfold::fused::cuda {
namespace {

// A core, and the product of its run up to and including it.
struct Link {
  Core core;
  // (rows, right rank). In the backward pass it is replaced by its gradient.
  float* product;
  int64_t rows;

  __device__ int64_t Columns() const { return core.modes * core.right_rank; }
  __device__ Matrix Product() const {
    return Matrix{product}.Reshaped(rows, core.right_rank);
  }
  // As the result of multiplying by this core.
  __device__ Matrix Unfolded() const {
    return Matrix{product}.Reshaped(rows / core.modes, Columns());
  }
  __device__ float Gate(int64_t at) const {
    return core.gate == nullptr ? 1.0F : core.gate[at % core.right_rank];
  }
  __device__ float Gated(int64_t at) const {
    return core.values[at] * Gate(at);
  }

  // Splits a gradient of the gated core between the core and its gate.
  __device__ void PassBack(int64_t at, float gradient) const {
    core.gradient[at] = gradient * Gate(at);
    if (core.gate == nullptr) return;
    atomicAdd(core.gate_gradient + at % core.right_rank,
              gradient * core.values[at]);
  }
};

struct Batch {
  static constexpr int kMostLinks = 48;

  Link links[kMostLinks];
  // Run i has the links from starts[i] up to starts[i + 1].
  int starts[kMostLinks + 1];
};
static_assert(sizeof(Batch) <= 4096, "the limit for a kernel's arguments");

// Computes the products of links `first` up to `end`.
__device__ void MultiplyOut(const Link* first, const Link* end) {
  if (first == end) return;
  for (int64_t at = Thread(); at < first->rows * first->core.right_rank;
       at += kThreads) {
    first->product[at] = first->Gated(at);
  }
  __syncthreads();
  for (const Link* link = first + 1; link != end; ++link) {
    const Matrix next = link->Unfolded();
    BlockProduct(Shared<Stage<float>>(),
                 {next.rows, next.columns, link->core.left_rank},
                 Plain(link[-1].Product()), Reading<true>([=](int i, int j) {
                   return link->Gated(i * next.columns + j);
                 }),
                 [=](int i, int j, float value) { next.Row(i)[j] = value; });
  }
}

__global__ void ForwardKernel(const __grid_constant__ Batch batch) {
  MultiplyOut(batch.links + batch.starts[blockIdx.x],
              batch.links + batch.starts[blockIdx.x + 1]);
}

__global__ void BackwardKernel(const __grid_constant__ Batch batch) {
  auto& stage = Shared<Stage<float>>();
  const Link* first = batch.links + batch.starts[blockIdx.x];
  const Link* last = batch.links + batch.starts[blockIdx.x + 1] - 1;
  MultiplyOut(first, last);
  for (const Link* link = last; link != first; --link) {
    const Matrix incoming = link->Unfolded();
    const Matrix before = link[-1].Product();
    BlockProduct(stage, {before.columns, incoming.columns, before.rows},
                 Transposed(before), Plain(incoming),
                 [=](int i, int j, float value) {
                   link->PassBack(i * incoming.columns + j, value);
                 });
    BlockProduct(stage, {before.rows, before.columns, incoming.columns},
                 Plain(incoming), Reading<false>([=](int j, int i) {
                   return link->Gated(i * incoming.columns + j);
                 }),
                 [=](int i, int j, float value) { before.Row(i)[j] = value; });
  }
  for (int64_t at = Thread(); at < first->rows * first->core.right_rank;
       at += kThreads) {
    first->PassBack(at, first->product[at]);
  }
}

void LaunchRuns(const Runtime& runtime, void (*kernel)(Batch),
                std::span<const MergeRun> runs) {
  while (!runs.empty()) {
    Batch batch{};
    std::vector<Scratch> partial_products;
    unsigned count = 0;
    for (; count < runs.size(); ++count) {
      const MergeRun& run = runs[count];
      int next = batch.starts[count];
      if (next + std::ssize(run.cores) > Batch::kMostLinks) break;
      int64_t rows = run.cores.front().left_rank;
      for (const Core& core : run.cores) {
        rows *= core.modes;
        float* product =
            &core == &run.cores.back()
                ? run.product
                : partial_products.emplace_back(runtime, rows, core.right_rank)
                      .view.data;
        batch.links[next++] = {core, product, rows};
      }
      batch.starts[count + 1] = next;
    }
    if (count == 0) throw std::length_error("a run has more than 48 cores");
    Launch(runtime, kernel, count, batch);
    runs = runs.subspan(count);
  }
}

}  // namespace

void CudaPasses::Forward(std::span<const MergeRun> runs) const {
  LaunchRuns(runtime_, ForwardKernel, runs);
}

void CudaPasses::Backward(std::span<const MergeRun> runs) const {
  LaunchRuns(runtime_, BackwardKernel, runs);
}

}  // namespace rankfold::fused::cuda
