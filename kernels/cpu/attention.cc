#include <cmath>

#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/key_set.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/token_dropout.h"

namespace rankfold::fused::cpu {
namespace {

// One head of one row.
struct Part {
  Range tokens;
  Range columns;

  template <typename T>
  MatrixView<T> Of(MatrixView<T> matrix) const {
    return RowsOf(matrix, tokens).Columns(columns.begin, columns.size);
  }
};

// Calls visit(set, keys, for_each_head) for each head of the keys in each row.
// The last goes through the query heads that share it.
template <typename Visit>
void ForEachKeySet(const Attention& layer, const Visit& visit) {
  const int64_t width = layer.head_width();
  const int64_t group = layer.group();
  const int64_t rows = layer.layout.rows();
  // Heads vary slowest, so every thread gets long and short rows alike.
  InParallel(layer.heads / group * rows, 1, [&](int, Range items) {
    KeySet set(1 / std::sqrt(static_cast<float>(width)));
    DropoutSeeds seeds(layer.dropout);
    for (int64_t item = items.begin; item < items.end(); ++item) {
      const int64_t shared = item / rows;
      const Range tokens = layer.layout.QueriesOf(item % rows);
      visit(set,
            Part{layer.layout.KeysOf(item % rows), {shared * width, width}},
            [&](const auto& ask) {
              for (int64_t head = shared * group; head < (shared + 1) * group;
                   ++head) {
                const Part part{tokens, {head * width, width}};
                ask(part, Queries{part.Of(layer.queries),
                                  seeds.For(tokens, {head, 1}),

                                  layer.causal});
              }
            });
    }
  });
}

}  // namespace

void CpuPasses::Forward(const Attention& layer, Matrix output) const {
  ForEachKeySet(layer,
                [&](KeySet& set, const Part& keys, const auto& for_each_head) {
                  set.Load(keys.Of(layer.keys), keys.Of(layer.values));
                  for_each_head([&](const Part& head, const Queries& queries) {
                    set.Attend(queries, head.Of(output));
                  });
                });
}

void CpuPasses::Backward(const Attention& layer, ConstMatrix output_gradient,
                         const AttentionGradients& gradients) const {
  ForEachKeySet(
      layer, [&](KeySet& set, const Part& keys, const auto& for_each_head) {
        set.LoadForBackward(keys.Of(layer.keys), keys.Of(layer.values));
        for_each_head([&](const Part& head, const Queries& queries) {
          set.AttendBackward(queries, head.Of(output_gradient), {},
                             head.Of(gradients.queries));
        });
        Copy(set.key_gradient(), keys.Of(gradients.keys));
        Copy(set.value_gradient(), keys.Of(gradients.values));
      });
}

}  // namespace rankfold::fused::cpu
