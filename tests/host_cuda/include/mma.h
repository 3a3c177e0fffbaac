#ifndef RANKFOLD_TESTS_HOST_CUDA_INCLUDE_MMA_H_
#define RANKFOLD_TESTS_HOST_CUDA_INCLUDE_MMA_H_

// Stands in for the part of CUDA's tensor-core header that the kernels use. As
// on a GPU, each thread holds a part of a fragment, and a whole warp must make
// each call. Lane l has entries l, l + 32 and so on, in row-major order.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "tests/host_cuda/include/cuda_runtime.h"

// NOLINTBEGIN(*-identifier*): CUDA's own names.

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
enum layout_t : uint8_t { mem_row_major };
namespace precision {
struct tf32;
}  // namespace precision

template <typename Use, int kM, int kN, int kK, typename T,
          typename Layout = void>
struct fragment {
  static constexpr int kRows = std::is_same_v<Use, matrix_b> ? kK : kM;
  static constexpr int kColumns = std::is_same_v<Use, matrix_a> ? kK : kN;
  static constexpr int kOwn = kRows * kColumns / host_cuda::kWarp;

  static unsigned Entry(int own) {
    return own * host_cuda::kWarp + threadIdx.x % host_cuda::kWarp;
  }

  template <typename Element>
  static Element& In(Element* memory, unsigned stride, int own) {
    return memory[Entry(own) / kColumns * stride + Entry(own) % kColumns];
  }

  float x[kOwn];
};

// To 10 bits of mantissa, and ties away from 0.
inline float __float_to_tf32(float x) {
  if (!host_cuda::CurrentSettings().round_to_tf32 || std::isnan(x)) return x;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(x) + 0x1000) & ~0x1FFFU);
}

template <typename Element>
void EnterWithMemory(const Element* memory, unsigned stride) {
  host_cuda::Require(reinterpret_cast<uintptr_t>(memory) % 32 == 0 &&
                         stride * sizeof(Element) % 16 == 0,
                     "a fragment's memory is not aligned");
  host_cuda::SyncWarp();
}

template <typename Fragment>
void fill_fragment(Fragment& to, float value) {
  std::ranges::fill(to.x, value);
}

template <typename Fragment, typename Element>
void load_matrix_sync(Fragment& to, const Element* memory, unsigned stride) {
  EnterWithMemory(memory, stride);
  for (int own = 0; own < Fragment::kOwn; ++own) {
    to.x[own] = static_cast<float>(Fragment::In(memory, stride, own));
  }
}

template <typename Fragment>
void store_matrix_sync(float* memory, const Fragment& from, unsigned stride,
                       layout_t) {
  EnterWithMemory(memory, stride);
  for (int own = 0; own < Fragment::kOwn; ++own) {
    Fragment::In(memory, stride, own) = from.x[own];
  }
}

template <typename Sum, typename A, typename B>
void mma_sync(Sum& to, const A& a, const B& b, const Sum& from) {
  float* left = host_cuda::WarpMailbox();
  float* right = left + A::kRows * A::kColumns;
  for (int own = 0; own < A::kOwn; ++own) left[A::Entry(own)] = a.x[own];
  for (int own = 0; own < B::kOwn; ++own) right[B::Entry(own)] = b.x[own];
  host_cuda::SyncWarp();
  for (int own = 0; own < Sum::kOwn; ++own) {
    const unsigned i = Sum::Entry(own) / Sum::kColumns;
    const unsigned j = Sum::Entry(own) % Sum::kColumns;
    float sum = from.x[own];
    for (int k = 0; k < A::kColumns; ++k) {
      sum += left[i * A::kColumns + k] * right[k * B::kColumns + j];
    }
    to.x[own] = sum;
  }
  host_cuda::SyncWarp();
}

}  // namespace nvcuda::wmma

// NOLINTEND(*-identifier*)

#endif  // RANKFOLD_TESTS_HOST_CUDA_INCLUDE_MMA_H_
