#ifndef RANKFOLD_KERNELS_CPU_HEAD_FOLDING_H_
#define RANKFOLD_KERNELS_CPU_HEAD_FOLDING_H_

#include <cstdint>

#include "kernels/matrix_view.h"

namespace rankfold::fused::cpu {

// The factors on either side of attention's heads. A bias is one row.
template <typename T>
struct HeadFactors {
  MatrixView<T> query, query_bias, key, value, value_bias, output;
};

// Makes the `scoring` and `mixing` of a RankAttention.
void FoldHeads(const HeadFactors<const float>& factors, int64_t heads,
               Matrix scoring, Matrix mixing);
void FoldHeadsBackward(const HeadFactors<const float>& factors, int64_t heads,
                       ConstMatrix scoring_gradient,
                       ConstMatrix mixing_gradient,
                       const HeadFactors<float>& gradients);

}  // namespace rankfold::fused::cpu

#endif  // RANKFOLD_KERNELS_CPU_HEAD_FOLDING_H_
