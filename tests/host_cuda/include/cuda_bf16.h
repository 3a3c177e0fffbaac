#ifndef RANKFOLD_TESTS_HOST_CUDA_INCLUDE_CUDA_BF16_H_
#define RANKFOLD_TESTS_HOST_CUDA_INCLUDE_CUDA_BF16_H_

// Stands in for the part of CUDA's header that the kernels use.

#include <bit>
#include <cmath>
#include <cstdint>

// NOLINTBEGIN(*-identifier*): CUDA's own names.

struct __nv_bfloat16 {
  uint16_t bits;

  explicit operator float() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
};

// To the nearest, and ties to even.
inline __nv_bfloat16 __float2bfloat16(float x) {
  if (std::isnan(x)) return {0x7FFF};
  const auto bits = std::bit_cast<uint32_t>(x);
  return {static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
}

// NOLINTEND(*-identifier*)

#endif  // RANKFOLD_TESTS_HOST_CUDA_INCLUDE_CUDA_BF16_H_
