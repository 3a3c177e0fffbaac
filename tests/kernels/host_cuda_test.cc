// The stand-in for a GPU must catch the faults that it is there to catch.

#include <numeric>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/cuda/shared_matrix.h"

namespace rankfold::fused::cuda {
namespace {

using host_cuda::Order;

constexpr int kThreads = 4 * kWarp;

struct Values {
  float at[kThreads];
};

template <auto kKernel, typename... Arguments>
void RunBlock(const Arguments&... arguments) {
  Launch<kKernel>({}, {dim3(1), kThreads, sizeof(Values)}, {}, arguments...);
}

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
    RunBlock<Handover>(with_barrier, &result);
    return result == 7;
  };
  EXPECT_TRUE(works(Order::kForward, true));
  EXPECT_TRUE(works(Order::kBackward, true));
  EXPECT_TRUE(works(Order::kForward, false));
  EXPECT_FALSE(works(Order::kBackward, false));
}

__global__ void CopyAndRead(bool wait, const float* from, float* result) {
  if (Thread() > 0) return;
  float* to = Shared<Values>().at;
  to[0] = 1;
  ptx::CopyAsync(to, from, /*inside=*/true);
  ptx::CommitCopies();
  if (wait) ptx::WaitForCopies<0>();
  ptx::WaitForCopies<1>();
  *result = to[0];
}

TEST(HostCudaTest, ACopyArrivesOnlyWhenItIsWaitedFor) {
  const Vector<float, 4> from{7};
  float result = 0;
  RunBlock<CopyAndRead>(true, from.at, &result);
  EXPECT_EQ(result, 7);
  RunBlock<CopyAndRead>(false, from.at, &result);
  EXPECT_TRUE(std::isnan(result));
}

__global__ void Fill(float* global, int global_shift, int shared_shift) {
  global[Thread() + global_shift] = 1;
  float* shared = Shared<Values>().at;
  shared[Thread() + shared_shift] = 1;
}

TEST(HostCudaDeathTest, AWriteOutOfBoundsIsCaught) {
  std::vector<float> global(kThreads);
  RunBlock<Fill>(global.data(), 0, 0);
  EXPECT_EQ(std::reduce(global.begin(), global.end()), kThreads);
  EXPECT_DEATH(RunBlock<Fill>(global.data(), 1, 0), "heap-buffer-overflow");
  EXPECT_DEATH(RunBlock<Fill>(global.data(), 0, 1), "heap-buffer-overflow");
}

__global__ void SplitBarrier() {
  if (Thread() > 0) __syncthreads();
}

__global__ void SplitShuffle() {
  if (Thread() > 0) LaneSum(1);
}

__global__ void MisalignedFragment() {
  SharedView<Bf16>{static_cast<Bf16*>(ptx::SharedMemory()), 8}.Load(0, 1);
}

TEST(HostCudaDeathTest, WhatAGpuLeavesUndefinedIsCaught) {
  EXPECT_DEATH(RunBlock<SplitBarrier>(), "only part of a block");
  EXPECT_DEATH(RunBlock<SplitShuffle>(), "only part of a warp");
  EXPECT_DEATH(RunBlock<MisalignedFragment>(), "not aligned");
}

}  // namespace
}  // namespace rankfold::fused::cuda
