#include "kernels/cpu/key_set.h"

#include <algorithm>

namespace rankfold::fused::cpu {
namespace {

// Two tiles of scores for 128 keys take half of the first-level cache.
constexpr int64_t kQueryTile = 24;

}  // namespace

void KeySet::Load(ConstMatrix keys, ConstMatrix values) {
  count_ = keys.rows;
  key_width_ = keys.columns;
  value_width_ = values.columns;
  keys_transposed_ = Factor::Transposed(keys, key_buffers_[0]);
  values_ = Factor::Prepared(values, value_buffers_[0]);
}

void KeySet::LoadForBackward(ConstMatrix keys, ConstMatrix values) {
  Load(keys, values);
  keys_ = Factor::Prepared(keys, key_buffers_[1]);
  values_transposed_ = Factor::Transposed(values, value_buffers_[1]);
  key_gradient_ = key_buffers_[2].Zeros(keys.rows, keys.columns);
  value_gradient_ = value_buffers_[2].Zeros(values.rows, values.columns);
}

Matrix KeySet::Score(const Queries& queries, Range tile) {
  const Matrix scores =
      scores_.Aligned(tile.size, queries.causal ? tile.end() : count_);
  Multiply(RowsOf(queries.vectors, tile),
           keys_transposed_.First(key_width_, scores.columns), scores);
  for (int64_t i = 0; queries.causal && i < tile.size; ++i) {
    std::fill(scores.Row(i) + tile.begin + i + 1,
              scores.Row(i) + scores.columns, -1e30F);
  }
  return scores;
}

void KeySet::Attend(const Queries& queries, Matrix context) {
  ForEachTile({0, context.rows}, kQueryTile, [&](Range tile) {
    const Matrix scores = Score(queries, tile);
    Softmax(scores, scale_, queries.dropout.From(tile.begin),
            MassOf(context, tile));
    Multiply(scores, values_.First(scores.columns, value_width_),
             RowsOf(context, tile).Columns(0, value_width_));
  });
}

void KeySet::AttendBackward(const Queries& queries,
                            ConstMatrix context_gradient, Matrix context,
                            Matrix query_gradient) {
  ForEachTile({0, context_gradient.rows}, kQueryTile, [&](Range tile) {
    const ConstMatrix vectors = RowsOf(queries.vectors, tile);
    const ConstMatrix incoming =
        RowsOf(context_gradient, tile).Columns(0, value_width_);
    const Matrix scores = Score(queries, tile);
    const int64_t seen = scores.columns;
    const Matrix gradient = score_gradient_.Aligned(tile.size, seen);
    Multiply(incoming, values_transposed_.First(value_width_, seen), gradient);
    SoftmaxBackward(scores, scale_, queries.dropout.From(tile.begin),
                    MassOf(context, tile), MassOf(context_gradient, tile),
                    gradient);
    if (context.rows > 0) {
      Multiply(scores, values_.First(scores.columns, value_width_),
               RowsOf(context, tile).Columns(0, value_width_));
    }
    TransposedMultiplyAdd(scores, incoming, value_gradient_.Rows(0, seen));
    TransposedMultiplyAdd(gradient, vectors, key_gradient_.Rows(0, seen));
    Multiply(gradient, keys_.First(seen, key_width_),
             RowsOf(query_gradient, tile));
  });
}

}  // namespace rankfold::fused::cpu
