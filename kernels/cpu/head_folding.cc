#include "kernels/cpu/head_folding.h"

#include <cmath>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {
namespace {

// Multiplications that are worth a thread.
constexpr int64_t kLeastWork = 1 << 17;

struct Head {
  // In the width, in the columns of `scoring`, and in the rows of `mixing`.
  Range units, scoring, mixing;
  // With their biases as last rows.
  ConstMatrix query, value;
  // Over the root of the head's width.
  ConstMatrix key;
  float scale;
};

void Scale(Matrix matrix, float scale) {
  for (int64_t i = 0; i < matrix.rows; ++i) {
    float* row = matrix.Row(i);
    for (int64_t j = 0; j < matrix.columns; ++j) row[j] *= scale;
  }
}

Matrix Stacked(ConstMatrix factor, ConstMatrix bias, Range units,
               Buffer& buffer) {
  const Matrix both = buffer.Aligned(factor.rows + 1, units.size);
  Copy(ColumnsOf(factor, units), both);
  Copy(ColumnsOf(bias, units), both.Rows(factor.rows, 1));
  return both;
}

void Unstack(ConstMatrix both, Range units, Matrix factor, Matrix bias) {
  Copy(both.Rows(0, factor.rows), ColumnsOf(factor, units));
  Copy(both.Rows(factor.rows, 1), ColumnsOf(bias, units));
}

// The buffers are the thread's own.
void ForEachHead(const HeadFactors<const float>& factors, int64_t heads,
                 absl::FunctionRef<void(const Head&, Buffer&, Buffer&)> visit) {
  // Every token would share the errors of rounded products.
  const Bf16Operands exact(false);
  const int64_t width = factors.key.columns / heads;
  const int64_t keys = factors.key.rows;
  const int64_t values = factors.value.rows + 1;
  const float scale = 1 / std::sqrt(static_cast<float>(width));
  const int64_t work =
      width * (factors.query.rows * keys + values * factors.output.columns);
  InParallel(heads, 1 + kLeastWork / (work + 1), [&](int, Range own) {
    Buffer buffers[5];
    for (int64_t head = own.begin; head < own.end(); ++head) {
      const Range units{head * width, width};
      const Matrix key = buffers[0].CopyOf(ColumnsOf(factors.key, units));
      Scale(key, scale);
      visit({units,
             {head * keys, keys},
             {head * values, values},
             Stacked(factors.query, factors.query_bias, units, buffers[1]),
             Stacked(factors.value, factors.value_bias, units, buffers[2]),
             key,
             scale},
            buffers[3], buffers[4]);
    }
  });
}

}  // namespace

void FoldHeads(const HeadFactors<const float>& factors, int64_t heads,
               Matrix scoring, Matrix mixing) {
  ForEachHead(factors, heads, [&](const Head& head, Buffer& buffer, Buffer&) {
    Multiply(head.query, buffer.TransposeOf(head.key),
             ColumnsOf(scoring, head.scoring));
    Multiply(head.value, RowsOf(factors.output, head.units),
             RowsOf(mixing, head.mixing));
  });
}

void FoldHeadsBackward(const HeadFactors<const float>& factors, int64_t heads,
                       ConstMatrix scoring_gradient,
                       ConstMatrix mixing_gradient,
                       const HeadFactors<float>& gradients) {
  ForEachHead(
      factors, heads,
      [&](const Head& head, Buffer& buffer, Buffer& transposed) {
        const Range units = head.units;
        const ConstMatrix scoring = ColumnsOf(scoring_gradient, head.scoring);
        const Matrix query = buffer.Aligned(head.query.rows, units.size);
        Multiply(scoring, head.key, query);
        Unstack(query, units, gradients.query, gradients.query_bias);
        const Matrix key = ColumnsOf(gradients.key, units);
        TransposedMultiply(scoring, head.query, key);
        Scale(key, head.scale);

        const ConstMatrix mixing = RowsOf(mixing_gradient, head.mixing);
        const Matrix value = buffer.Aligned(head.value.rows, units.size);
        Multiply(mixing, transposed.TransposeOf(RowsOf(factors.output, units)),
                 value);
        Unstack(value, units, gradients.value, gradients.value_bias);
        TransposedMultiply(head.value, mixing, RowsOf(gradients.output, units));
      });
}

}  // namespace rankfold::fused::cpu
