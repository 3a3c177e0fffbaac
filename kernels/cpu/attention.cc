#include <cmath>

#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/key_set.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/token_dropout.h"

namespace rankfold::fused::cpu {
namespace {

// One head of one row.
struct Head {
  Range queries;
  Range keys;
  Range columns;

  template <typename T>
  MatrixView<T> OfQueries(MatrixView<T> matrix) const {
    return RowsOf(matrix, queries).Columns(columns.begin, columns.size);
  }
  template <typename T>
  MatrixView<T> OfKeys(MatrixView<T> matrix) const {
    return RowsOf(matrix, keys).Columns(columns.begin, columns.size);
  }
};

template <typename Visit>
void ForEachHead(const Attention& layer, const Visit& visit) {
  const int64_t width = layer.keys.columns / layer.heads;
  const int64_t rows = layer.layout.rows();
  // Heads vary slowest, so every thread gets long and short rows alike.
  InParallel(layer.heads * rows, 1, [&](int, Range items) {
    KeySet set(1 / std::sqrt(static_cast<float>(width)));
    DropoutSeeds seeds(layer.dropout);
    for (int64_t item = items.begin; item < items.end(); ++item) {
      const int64_t index = item / rows;
      const Head head{layer.layout.QueriesOf(item % rows),
                      layer.layout.KeysOf(item % rows),
                      {index * width, width}};
      visit(set, head,
            Queries{head.OfQueries(layer.queries),
                    seeds.For(head.queries, {index, 1}),
                    layer.log_sums.Row(index) + head.queries.begin});
    }
  });
}

}  // namespace

void CpuPasses::Forward(const Attention& layer, Matrix output) const {
  ForEachHead(layer, [&](KeySet& set, const Head& head, const Queries& asked) {
    set.Load(head.OfKeys(layer.keys), head.OfKeys(layer.values));
    set.Attend(asked, head.OfQueries(output));
  });
}

void CpuPasses::Backward(const Attention& layer, ConstMatrix output_gradient,
                         const AttentionGradients& gradients) const {
  ForEachHead(layer, [&](KeySet& set, const Head& head, const Queries& asked) {
    set.LoadForBackward(head.OfKeys(layer.keys), head.OfKeys(layer.values));
    set.AttendBackward(asked, head.OfQueries(output_gradient), {},
                       head.OfQueries(gradients.queries));
    Copy(set.key_gradient(), head.OfKeys(gradients.keys));
    Copy(set.value_gradient(), head.OfKeys(gradients.values));
  });
}

}  // namespace rankfold::fused::cpu
