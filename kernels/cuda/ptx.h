#ifndef RANKFOLD_KERNELS_CUDA_PTX_H_
#define RANKFOLD_KERNELS_CUDA_PTX_H_

// The instructions that CUDA C++ has no words for. The tests have a second
// definition of each, for the host.

#ifndef __CUDACC__
#include <host_ptx.h>
#else

#include <cstdint>

namespace rankfold::ptx {

__device__ inline void* SharedMemory() {
  extern __shared__ __align__(128) unsigned char memory[];
  return memory;
}

__device__ inline uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Four sums += a (16 x 16) * b (16 x 8).
__device__ inline void Mma(float* sums, const uint32_t (&a)[4], uint32_t b0,
                           uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, "
      "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Four 8 x 8 matrices. Lane l gives row l % 8 of matrix l / 8.
template <bool kTransposed>
__device__ void LoadMatrices(uint32_t (&to)[4], const void* row) {
  if constexpr (kTransposed) {
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
        : "r"(SharedAddress(row)));
  } else {
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
        : "r"(SharedAddress(row)));
  }
}

__device__ inline uint32_t TransposeMatrix(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// Starts to copy 16 bytes to shared memory, or without `inside` zeros.
__device__ inline void CopyAsync(void* to, const void* from, bool inside) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(SharedAddress(to)), "l"(from), "r"(inside ? 16 : 0)
               : "memory");
}

__device__ inline void CommitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Until at most so many of this thread's groups are pending.
template <int kPending>
__device__ void WaitForCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ inline uint32_t PackBf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// To 16 aligned bytes of device memory.
__device__ inline void AtomicAdd4(float* sums, float a, float b, float c,
                                  float d) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(sums), "f"(a), "f"(b), "f"(c), "f"(d)
               : "memory");
#else
  atomicAdd(sums, a);
  atomicAdd(sums + 1, b);
  atomicAdd(sums + 2, c);
  atomicAdd(sums + 3, d);
#endif
}

__device__ inline float Exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float Reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Good to 11 bits.
__device__ inline float Tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace rankfold::ptx

#endif  // __CUDACC__
#endif  // RANKFOLD_KERNELS_CUDA_PTX_H_
