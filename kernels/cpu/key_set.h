#ifndef RANKFOLD_KERNELS_CPU_KEY_SET_H_
#define RANKFOLD_KERNELS_CPU_KEY_SET_H_

#include <cstdint>

#include "kernels/cpu/matrix.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {

struct Queries {
  ConstMatrix vectors;
  RowDropout dropout;
  // Whether query i sees only the keys up to i.
  bool causal = false;
};

// Attention to one set of keys and values, a tile of queries at a time.
// If a context has one column more than the values, that column is the sum of
// the query's weights, by which a caller can add the values' bias apart.
// One for each thread.
class KeySet {
 public:
  explicit KeySet(float scale) : scale_(scale) {}

  void Load(ConstMatrix keys, ConstMatrix values);
  void Attend(const Queries& queries, Matrix context);

  void LoadForBackward(ConstMatrix keys, ConstMatrix values);
  // Computes `context` again, unless it has no rows.
  void AttendBackward(const Queries& queries, ConstMatrix context_gradient,
                      Matrix context, Matrix query_gradient);
  // Sums over the AttendBackward calls since LoadForBackward.
  ConstMatrix key_gradient() const { return key_gradient_; }
  ConstMatrix value_gradient() const { return value_gradient_; }

 private:
  template <typename T>
  MatrixView<T> MassOf(MatrixView<T> context, Range tile) const {
    if (context.columns <= value_width_) return {};
    return RowsOf(context, tile).Columns(value_width_, 1);
  }

  // A tile of scores, with a column for each key that any of its queries sees.
  Matrix Score(const Queries& queries, Range tile);

  float scale_;
  int64_t count_ = 0, key_width_ = 0, value_width_ = 0;
  Factor keys_, keys_transposed_, values_, values_transposed_;
  Matrix key_gradient_, value_gradient_;
  Buffer key_buffers_[3], value_buffers_[3], scores_, score_gradient_;
};

}  // namespace rankfold::fused::cpu

#endif  // RANKFOLD_KERNELS_CPU_KEY_SET_H_
