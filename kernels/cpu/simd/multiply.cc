// Matrix products for thin shapes, with no packing: entries of A are broadcast,
// and rows of B are loaded as vectors. With BF16 operands, the same loops run
// over copies in which each lane holds two neighbours along the inner axis.

#include <algorithm>

#include "kernels/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/multiply.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rankfold::fused::cpu::HWY_NAMESPACE {
namespace {

constexpr bool kManyRegisters = HWY_TARGET <= HWY_AVX3;
constexpr int64_t kMostVectors = kManyRegisters ? 4 : 3;

// As many rows as leave the sums, a row of B and an entry of A in registers.
constexpr int TileRows(int vectors) {
  if (kManyRegisters) return vectors == 4 ? 6 : 8;
  return vectors == 1 ? 8 : 12 / vectors;
}

// c = start + a * b, where a[i][k] is a[i * a_row + k * a_step].
struct Product {
  const float* a;
  int64_t a_row, a_step;
  ConstMatrix b;
  // Has no data for a start of 0.
  ConstMatrix start;
  Matrix c;
  // Has no data if there is nothing to fetch.
  ConstMatrix wanted;
};

#if HWY_NATIVE_DOT_BF16
constexpr hn::Repartition<hwy::bfloat16_t, Tag> kPaired;

// Lane j holds x[2j] and x[2j + 1], where x is `low` followed by `high`.
HWY_INLINE Vector Paired(Vector low, Vector high) {
  return hn::BitCast(kTag, hn::OrderedDemote2To(kPaired, low, high));
}

// Pairs each row's neighbouring entries. Whole vectors are stored.
HWY_INLINE ConstMatrix PairColumns(ConstMatrix from, Buffer& buffer) {
  const Matrix to = buffer.Aligned(from.rows, (from.columns + 1) / 2);
  const int64_t whole = from.columns / (2 * kLanes);
  const int64_t rest = from.columns % (2 * kLanes);
  const auto low = hn::FirstN(kTag, rest);
  const auto high = hn::FirstN(kTag, std::max<int64_t>(rest - kLanes, 0));
  for (int64_t i = 0; i < from.rows; ++i) {
    const float* x = from.Row(i);
    float* y = to.Row(i);
    for (int64_t j = 0; j < whole; ++j, x += 2 * kLanes, y += kLanes) {
      hn::Store(Paired(hn::LoadU(kTag, x), hn::LoadU(kTag, x + kLanes)), kTag,
                y);
    }
    if (rest == 0) continue;
    hn::Store(Paired(hn::MaskedLoad(low, kTag, x),
                     hn::MaskedLoad(high, kTag, x + kLanes)),
              kTag, y);
  }
  return to;
}

// Pairs the entries of neighbouring rows.
HWY_INLINE ConstMatrix PairRows(ConstMatrix from, Buffer& buffer) {
  const hn::Repartition<uint16_t, Tag> halves;
  const auto places = hn::Iota(halves, 0);
  const auto order = hn::IndicesFromVec(
      halves, hn::ShiftRight<1>(places) + hn::And(places, hn::Set(halves, 1)) *
                                              hn::Set(halves, kLanes));
  const auto interleaved = [&](Vector even, Vector odd) HWY_ATTR {
    return hn::BitCast(
        kTag,
        hn::TableLookupLanes(hn::BitCast(halves, Paired(even, odd)), order));
  };
  const Matrix to = buffer.Aligned((from.rows + 1) / 2, from.columns);
  const int64_t whole = from.columns / kLanes * kLanes;
  const auto rest = hn::FirstN(kTag, from.columns - whole);
  for (int64_t i = 0; i < from.rows / 2; ++i) {
    const float* even = from.Row(2 * i);
    const float* odd = even + from.stride;
    float* y = to.Row(i);
    for (int64_t j = 0; j < whole; j += kLanes) {
      hn::Store(
          interleaved(hn::LoadU(kTag, even + j), hn::LoadU(kTag, odd + j)),
          kTag, y + j);
    }
    if (whole == from.columns) continue;
    hn::Store(interleaved(hn::MaskedLoad(rest, kTag, even + whole),
                          hn::MaskedLoad(rest, kTag, odd + whole)),
              kTag, y + whole);
  }
  if (from.rows % 2 == 0) return to;
  ForEachPiece(from.columns, [&](auto piece) HWY_ATTR {
    piece.Store(
        interleaved(piece.Load(from.Row(from.rows - 1)), hn::Zero(kTag)),
        to.Row(to.rows - 1));
  });
  return to;
}
#endif

template <bool kPairs>
HWY_INLINE Vector AddProduct(Vector left, Vector right, Vector sum) {
#if HWY_NATIVE_DOT_BF16
  if constexpr (kPairs) {
    Vector unused = hn::Zero(kTag);
    return hn::ReorderWidenMulAccumulate(kTag, hn::BitCast(kPaired, left),
                                         hn::BitCast(kPaired, right), sum,
                                         unused);
  }
#endif
  return hn::MulAdd(left, right, sum);
}

// A ragged edge is handled by moving the last vector back, so that it overlaps
// its neighbour. Both then compute the same values for the shared columns.
template <bool kPairs, int kRows, int kVectors, bool kWhole>
HWY_INLINE void Tile(const Product& p, int64_t row) {
  const auto piece = [columns = p.c.columns](int vector) HWY_ATTR {
    const bool last = kWhole && vector == kVectors - 1;
    return Piece<kWhole>{last ? columns - kLanes : vector * kLanes, columns};
  };
  Vector sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      sums[i][v] = p.start.data == nullptr
                       ? hn::Zero(kTag)
                       : piece(v).Load(p.start.Row(row + i));
    }
  }
  if (p.wanted.data != nullptr) {
    for (int i = 0; i < kRows; ++i) {
      for (int64_t j = 0; j < kVectors * kLanes; j += 16) {
        __builtin_prefetch(p.wanted.Row(row + i) + j, /*write=*/0, /*level=*/2);
      }
    }
  }
  const float* a = p.a + row * p.a_row;
  const float* b = p.b.data;
  for (int64_t k = p.b.rows; k > 0; --k, a += p.a_step, b += p.b.stride) {
    Vector right[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) right[v] = piece(v).Load(b);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const Vector left = Splat(a[i * p.a_row]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        sums[i][v] = AddProduct<kPairs>(left, right[v], sums[i][v]);
      }
    }
  }
  const Matrix c = p.c;
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      piece(v).Store(sums[i][v], c.Row(row + i));
    }
  }
}

template <bool kPairs, int kVectors, bool kWhole = true>
HWY_NOINLINE void Panel(const Product& product) {
  // A local copy tells the compiler that stores to C leave the sizes alone.
  const Product p = product;
  constexpr int kRows = TileRows(kVectors);
  int64_t row = 0;
  for (; row + kRows <= p.c.rows; row += kRows) {
    Tile<kPairs, kRows, kVectors, kWhole>(p, row);
  }
  if (kRows > 4 && row + 4 <= p.c.rows) {
    Tile<kPairs, 4, kVectors, kWhole>(p, row);
    row += 4;
  }
  if (row + 2 <= p.c.rows) {
    Tile<kPairs, 2, kVectors, kWhole>(p, row);
    row += 2;
  }
  if (row < p.c.rows) Tile<kPairs, 1, kVectors, kWhole>(p, row);
}

template <bool kPairs>
void Panels(ConstMatrix a, bool transposed, ConstMatrix b, ConstMatrix start,
            Matrix c, ConstMatrix wanted) {
  for (int64_t column = 0; column < c.columns;) {
    const int64_t left = (c.columns - column + kLanes - 1) / kLanes;
    int64_t vectors = std::min(left, kMostVectors);
    // A moved vector must overlap a neighbour in its own panel.
    if (left - vectors == 1) --vectors;
    const int64_t count = std::min(vectors * kLanes, c.columns - column);
    const Product p{
        a.data,
        transposed ? 1 : a.stride,
        transposed ? a.stride : 1,
        b.Columns(column, count),
        start.data == nullptr ? start : start.Columns(column, count),
        c.Columns(column, count),
        wanted.data == nullptr ? wanted : wanted.Columns(column, count)};
    if (count < kLanes) {
      Panel<kPairs, 1, false>(p);
    } else if (vectors == 1) {
      Panel<kPairs, 1>(p);
    } else if (vectors == 2) {
      Panel<kPairs, 2>(p);
    } else if (vectors == 3) {
      Panel<kPairs, 3>(p);
    } else {
      Panel<kPairs, kMostVectors>(p);
    }
    column += count;
  }
}

}  // namespace

Factor PrepareFactor(ConstMatrix from, bool left, Buffer& buffer) {
#if HWY_NATIVE_DOT_BF16
  if (Bf16Operands::On()) {
    Factor factor = left ? PairColumns(from, buffer) : PairRows(from, buffer);
    factor.paired = true;
    return factor;
  }
#endif
  return buffer.CopyOf(from);
}

void MultiplyTile(Factor a, bool transposed, Factor b, ConstMatrix start,
                  Matrix c, ConstMatrix wanted) {
#if HWY_NATIVE_DOT_BF16
  if (Bf16Operands::On()) {
    thread_local Buffer left;
    thread_local Buffer right;
    if (!a.paired) {
      a = transposed ? PairRows(a.matrix, left) : PairColumns(a.matrix, left);
    }
    Panels<true>(a.matrix, transposed,
                 b.paired ? b.matrix : PairRows(b.matrix, right), start, c,
                 wanted);
    return;
  }
#endif
  Panels<false>(a.matrix, transposed, b.matrix, start, c, wanted);
}

}  // namespace rankfold::fused::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankfold::fused::cpu {

HWY_EXPORT(PrepareFactor);
HWY_EXPORT(MultiplyTile);

Factor Factor::Prepared(ConstMatrix from, Buffer& buffer) {
  return HWY_DYNAMIC_DISPATCH(PrepareFactor)(from, false, buffer);
}

Factor Factor::OnTheLeft(ConstMatrix from, bool transposed, Buffer& buffer) {
  if (!Bf16Operands::On()) {
    return transposed ? buffer.TransposeOf(from) : buffer.CopyOf(from);
  }
  Buffer passing;
  return HWY_DYNAMIC_DISPATCH(PrepareFactor)(
      transposed ? passing.TransposeOf(from) : from, true, buffer);
}

Factor Factor::Transposed(ConstMatrix from, Buffer& buffer) {
  if (!Bf16Operands::On()) return buffer.TransposeOf(from);
  thread_local Buffer passing;
  return Prepared(passing.TransposeOf(from), buffer);
}

void Multiply(Factor a, Factor b, Matrix c, const float* bias,
              ConstMatrix wanted) {
  HWY_DYNAMIC_DISPATCH(MultiplyTile)(a, false, b, {bias, c.rows, c.columns, 0},
                                     c, wanted);
}

void MultiplyAdd(Factor a, Factor b, Matrix c) {
  HWY_DYNAMIC_DISPATCH(MultiplyTile)(a, false, b, c, c, {});
}

void TransposedMultiply(ConstMatrix a, Factor b, Matrix c) {
  HWY_DYNAMIC_DISPATCH(MultiplyTile)(a, true, b, {}, c, {});
}

void TransposedMultiplyAdd(ConstMatrix a, Factor b, Matrix c) {
  HWY_DYNAMIC_DISPATCH(MultiplyTile)(a, true, b, c, c, {});
}

}  // namespace rankfold::fused::cpu
#endif
