// The stand-in for a GPU must catch the faults that it is there to catch.

#include <numeric>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/cuda/block_product.h"

namespace rankfold::fused::cuda {
namespace {

using host_cuda::Order;

struct Values {
  float at[kThreads];
};

const Runtime kRuntime{[] { return nullptr; }};

// The second warp reads what the first wrote.
__global__ void Handover(bool with_barrier, float* result) {
  auto& values = Shared<Values>();
  if (Thread() == 0) values.at[0] = 7;
  if (with_barrier) __syncthreads();
  if (Thread() == kWarp) *result = values.at[0];
}

TEST(HostCudaTest, AMissingBarrierShowsInSomeOrder) {
  const auto works = [](Order order, bool with_barrier) {
    host_cuda::CurrentSettings().order = order;
    float result = 0;
    Launch(kRuntime, Handover, 1, with_barrier, &result);
    return result == 7;
  };
  EXPECT_TRUE(works(Order::kForward, true));
  EXPECT_TRUE(works(Order::kBackward, true));
  EXPECT_TRUE(works(Order::kForward, false));
  EXPECT_FALSE(works(Order::kBackward, false));
}

__global__ void Fill(float* global, int global_shift, int shared_shift) {
  global[Thread() + global_shift] = 1;
  float* shared = Shared<Values>().at;
  shared[Thread() + shared_shift] = 1;
}

TEST(HostCudaDeathTest, AWriteOutOfBoundsIsCaught) {
  std::vector<float> global(kThreads);
  Launch(kRuntime, Fill, 1, global.data(), 0, 0);
  EXPECT_EQ(std::reduce(global.begin(), global.end()), kThreads);
  EXPECT_DEATH(Launch(kRuntime, Fill, 1, global.data(), 1, 0),
               "heap-buffer-overflow");
  EXPECT_DEATH(Launch(kRuntime, Fill, 1, global.data(), 0, 1),
               "heap-buffer-overflow");
}

__global__ void SplitBarrier() {
  if (Thread() > 0) __syncthreads();
}

__global__ void SplitShuffle() {
  if (Thread() > 0) WarpSum(1);
}

__global__ void MisalignedFragment() {
  namespace wmma = nvcuda::wmma;
  wmma::fragment<wmma::accumulator, 16, 16, 8, float> sum{};
  wmma::store_matrix_sync(&Shared<Stage<float>>().out[0][1], sum, kTile + 4,
                          wmma::mem_row_major);
}

TEST(HostCudaDeathTest, WhatAGpuLeavesUndefinedIsCaught) {
  EXPECT_DEATH(Launch(kRuntime, SplitBarrier, 1), "only part of a block");
  EXPECT_DEATH(Launch(kRuntime, SplitShuffle, 1), "only part of a warp");
  EXPECT_DEATH(Launch(kRuntime, MisalignedFragment, 1), "not aligned");
}

}  // namespace
}  // namespace rankfold::fused::cuda
