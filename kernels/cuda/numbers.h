#ifndef RANKFOLD_KERNELS_CUDA_NUMBERS_H_
#define RANKFOLD_KERNELS_CUDA_NUMBERS_H_

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/launch.h"

// Reads and writes FP32 or BF16 memory as FP32.

namespace rankfold::fused::cuda {

template <typename T>
inline constexpr bool kIsBf16 = std::is_same_v<std::remove_const_t<T>, Bf16>;

__device__ inline float Low(uint32_t pair) {
  return __uint_as_float(pair << 16);
}
__device__ inline float High(uint32_t pair) {
  return __uint_as_float(pair & 0xFFFF0000);
}

__device__ inline float Read(const float* from) { return *from; }
__device__ inline float Read(const Bf16* from) { return Low(*from); }
__device__ inline void Write(float value, float* to) { *to = value; }
__device__ inline void Write(float value, Bf16* to) {
  *to = static_cast<Bf16>(ptx::PackBf16(value, 0));
}

__device__ inline float Read(Numbers from, int64_t i) {
  return from.bf16 ? Read(static_cast<const Bf16*>(from.data) + i)
                   : Read(static_cast<const float*>(from.data) + i);
}

__device__ inline void Write(float value, Destination to, int64_t i) {
  if (to.data == nullptr) return;
  if (to.add) value += Read({to.data, to.bf16}, i);
  if (to.bf16) {
    Write(value, static_cast<Bf16*>(to.data) + i);
  } else {
    Write(value, static_cast<float*>(to.data) + i);
  }
}

// Neighbours in memory, aligned so that they move in one instruction.
template <typename T, int kSize>
struct alignas(Least(16, kSize * sizeof(T))) Vector {
  T at[kSize];
};

using Eight = Vector<float, 8>;

template <int kSize, typename T>
__device__ Vector<float, kSize> ReadVector(const T* from) {
  if constexpr (kIsBf16<T>) {
    const auto pairs =
        *reinterpret_cast<const Vector<uint32_t, kSize / 2>*>(from);
    Vector<float, kSize> values;
    for (int i = 0; i < kSize; ++i) {
      values.at[i] = i % 2 == 0 ? Low(pairs.at[i / 2]) : High(pairs.at[i / 2]);
    }
    return values;
  } else {
    return *reinterpret_cast<const Vector<float, kSize>*>(from);
  }
}

template <int kSize, typename T>
__device__ void WriteVector(const Vector<float, kSize>& values, T* to) {
  if constexpr (kIsBf16<T>) {
    Vector<uint32_t, kSize / 2> pairs;
    for (int i = 0; i < kSize; i += 2) {
      pairs.at[i / 2] = ptx::PackBf16(values.at[i], values.at[i + 1]);
    }
    *reinterpret_cast<Vector<uint32_t, kSize / 2>*>(to) = pairs;
  } else {
    *reinterpret_cast<Vector<float, kSize>*>(to) = values;
  }
}

// A contiguous matrix in device memory, of fewer than 2^31 entries.
template <typename T>
struct Rows {
  __device__ T* At(int row, int column) const {
    return data + (row * columns + column);
  }
  __device__ Rows Slice(int begin, int count) const {
    return {At(begin, 0), count, columns};
  }

  T* data;
  int rows, columns;
};

template <typename T>
constexpr Rows<T> As(Activations x) {
  return {static_cast<T*>(x.data), x.rows, x.columns};
}

}  // namespace rankfold::fused::cuda

#endif  // RANKFOLD_KERNELS_CUDA_NUMBERS_H_
