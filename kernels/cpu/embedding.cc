#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/token_dropout.h"

namespace rankfold::fused::cpu {
namespace {

// A batch's tokens, grouped by id, so that each id is computed once.
class DistinctIds {
 public:
  using Use = std::pair<int64_t, int64_t>;  // An id and its token.

  explicit DistinctIds(std::span<const int64_t> ids) {
    uses_.reserve(ids.size());
    for (const int64_t id : ids) uses_.emplace_back(id, uses_.size());
    std::ranges::sort(uses_);
    for (size_t i = 0; i < uses_.size(); ++i) {
      if (i == 0 || uses_[i].first != uses_[i - 1].first) starts_.push_back(i);
    }
    starts_.push_back(uses_.size());
  }

  int64_t size() const { return std::ssize(starts_) - 1; }
  std::span<const Use> operator[](int64_t i) const {
    return std::span(uses_).subspan(starts_[i], starts_[i + 1] - starts_[i]);
  }

 private:
  std::vector<Use> uses_;
  std::vector<size_t> starts_;
};

template <typename T>
MatrixView<T> LeftSlice(const TtmLookup& layer, MatrixView<T> left,
                        int64_t id) {
  return left.Rows(id / layer.right.rows, 1)
      .Reshaped(layer.left_modes, layer.rank);
}

template <typename T>
MatrixView<T> RightSlice(const TtmLookup& layer, MatrixView<T> right,
                         int64_t id) {
  return right.Rows(id % layer.right.rows, 1)
      .Reshaped(layer.rank, layer.right_modes);
}

void SumEmbeddings(const EmbeddingNorm& layer, int64_t token, Matrix sum) {
  Copy(layer.words.Rows(token, 1), sum);
  Add(layer.positions.Rows(layer.position_ids[token], 1), sum);
  Add(layer.types.Rows(layer.type_ids[token], 1), sum);
}

}  // namespace

void CpuPasses::Forward(const TtmLookup& layer, Matrix output) const {
  const DistinctIds distinct(layer.ids);
  InParallel(distinct.size(), 16, [&](int, Range range) {
    for (int64_t i = range.begin; i < range.end(); ++i) {
      const auto [id, first] = distinct[i].front();
      const Matrix row = output.Rows(first, 1);
      Multiply(LeftSlice(layer, layer.left, id),
               RightSlice(layer, layer.right, id),
               row.Reshaped(layer.left_modes, layer.right_modes));
      for (const auto& repeat : distinct[i].subspan(1)) {
        Copy(row, output.Rows(repeat.second, 1));
      }
    }
  });
}

void CpuPasses::Backward(const TtmLookup& layer, ConstMatrix output_gradient,
                         Matrix left_gradient, Matrix right_gradient) const {
  const DistinctIds distinct(layer.ids);
  PartialSums left_sums(layer.left.rows, layer.left.columns);
  PartialSums right_sums(layer.right.rows, layer.right.columns);
  InParallel(distinct.size(), 16, [&](int part, Range range) {
    const Matrix left_sum = left_sums.Start(part);
    const Matrix right_sum = right_sums.Start(part);
    Buffer row_buffer;
    Buffer transposed;
    for (int64_t i = range.begin; i < range.end(); ++i) {
      Matrix row = row_buffer.Zeros(1, output_gradient.columns);
      for (const auto& use : distinct[i]) {
        Add(output_gradient.Rows(use.second, 1), row);
      }
      row = row.Reshaped(layer.left_modes, layer.right_modes);
      const int64_t id = distinct[i].front().first;
      MultiplyAdd(row,
                  transposed.TransposeOf(RightSlice(layer, layer.right, id)),
                  LeftSlice(layer, left_sum, id));
      TransposedMultiplyAdd(LeftSlice(layer, layer.left, id), row,
                            RightSlice(layer, right_sum, id));
    }
  });
  Copy(left_sums.Total(), left_gradient);
  Copy(right_sums.Total(), right_gradient);
}

void CpuPasses::Forward(const EmbeddingNorm& layer, Matrix output) const {
  InParallel(output.rows, kTokenTile, [&](int, Range tokens) {
    DropoutSeeds seeds(layer.dropout);
    for (int64_t token = tokens.begin; token < tokens.end(); ++token) {
      const Matrix row = output.Rows(token, 1);
      SumEmbeddings(layer, token, row);
      Normalise(row, layer.norm);
      Drop(row, seeds.For({token, 1}), row);
    }
  });
}

void CpuPasses::Backward(const EmbeddingNorm& layer,
                         ConstMatrix output_gradient,
                         const EmbeddingNormGradients& gradients) const {
  const int64_t width = layer.words.columns;
  PartialSums norm_sums(2, width);
  PartialSums position_sums(layer.positions.rows, width);
  PartialSums type_sums(layer.types.rows, width);
  InParallel(layer.words.rows, kTokenTile, [&](int part, Range tokens) {
    const Matrix norm_sum = norm_sums.Start(part);
    const Matrix position_sum = position_sums.Start(part);
    const Matrix type_sum = type_sums.Start(part);
    DropoutSeeds seeds(layer.dropout);
    Buffer buffer;
    const Matrix sum = buffer.Aligned(1, width);
    for (int64_t token = tokens.begin; token < tokens.end(); ++token) {
      const Matrix row = gradients.words.Rows(token, 1);
      SumEmbeddings(layer, token, sum);
      Drop(output_gradient.Rows(token, 1), seeds.For({token, 1}), row);
      NormaliseBackward(sum, layer.norm, row, row, norm_sum);
      Add(row, position_sum.Rows(layer.position_ids[token], 1));
      Add(row, type_sum.Rows(layer.type_ids[token], 1));
    }
  });
  Copy(norm_sums.Total(), gradients.norm);
  Copy(position_sums.Total(), gradients.positions);
  Copy(type_sums.Total(), gradients.types);
}

}  // namespace rankfold::fused::cpu
