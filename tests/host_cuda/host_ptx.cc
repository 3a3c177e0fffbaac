#include "tests/host_cuda/include/host_ptx.h"

#include <bit>
#include <cstring>

namespace rankfold::ptx {
namespace {

using host_cuda::Exchange;
using host_cuda::Lane;
using host_cuda::Require;

uint32_t HalfOf(uint32_t pair, unsigned half) {
  return half == 0 ? pair & 0xFFFF : pair >> 16;
}

// To the nearest, and ties to even.
uint32_t ToBf16(float x) {
  if (std::isnan(x)) return 0x7FFF;
  const auto bits = std::bit_cast<uint32_t>(x);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

bool IsAligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

}  // namespace

// It touches only registers, and is most of a test's time.
__attribute__((no_sanitize("address", "alignment"))) void Mma(
    float* sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  const host_cuda::Message* all = Exchange({a[0], a[1], a[2], a[3], b0, b1});
  const unsigned lane = Lane();
  for (unsigned i = 0; i < 4; ++i) {
    const host_cuda::Message* row = all + size_t{lane} / 4 * 4;
    const host_cuda::Message* column = all + size_t{lane % 4 * 2 + i % 2} * 4;
    double sum = sums[i];
    for (unsigned k = 0; k < 8; ++k) {
      const uint32_t x = row[k % 4].words[i / 2 + k / 4 * 2];
      const uint32_t y = column[k % 4].words[4 + k / 4];
      sum += double{__builtin_bit_cast(float, x << 16)} *
                 __builtin_bit_cast(float, y << 16) +
             double{__builtin_bit_cast(float, x & 0xFFFF0000)} *
                 __builtin_bit_cast(float, y & 0xFFFF0000);
    }
    sums[i] = static_cast<float>(sum);
  }
  if (lane == 0) ++host_cuda::CurrentSettings().products;
}

void LoadMatrices(uint32_t (&to)[4], const void* row, bool transposed) {
  Require(IsAligned(row) && host_cuda::IsShared(row),
          "a matrix's row is not aligned in shared memory");
  // Every lane's earlier writes come first.
  host_cuda::SyncWarp();
  host_cuda::Message own{};
  std::memcpy(own.words, row, 16);
  const host_cuda::Message* rows = Exchange(own);
  const unsigned i = Lane() / 4;
  const size_t pair = Lane() % 4;
  for (uint32_t& matrix : to) {
    matrix = transposed
                 ? HalfOf(rows[2 * pair].words[i / 2], i % 2) |
                       HalfOf(rows[2 * pair + 1].words[i / 2], i % 2) << 16
                 : rows[i].words[pair];
    rows += 8;
  }
}

uint32_t TransposeMatrix(uint32_t pair) {
  const host_cuda::Message* all = Exchange({pair});
  const unsigned row = Lane() / 4;
  const auto at = [&](unsigned column) {
    return HalfOf(all[column * 4 + row / 2].words[0], row % 2);
  };
  return at(Lane() % 4 * 2) | at(Lane() % 4 * 2 + 1) << 16;
}

uint32_t PackBf16(float low, float high) {
  return ToBf16(low) | ToBf16(high) << 16;
}

void AtomicAdd4(float* sums, float a, float b, float c, float d) {
  Require(IsAligned(sums), "four sums are not aligned");
  for (const float term : {a, b, c, d}) *sums++ += term;
}

// With all the error that the manual allows.
float Tanh(float x) {
  const float exact = std::tanh(x);
  return std::abs(exact) == 1 ? exact : exact * (1 - 0x1p-11F);
}

}  // namespace rankfold::ptx
