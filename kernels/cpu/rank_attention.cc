#include <algorithm>
#include <vector>

#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/key_set.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/token_dropout.h"

namespace rankfold::fused::cpu {
namespace {

int64_t RowOf(const RowLayout& layout, int64_t query) {
  if (layout.first_only) return query;
  return std::ranges::upper_bound(layout.offsets, query) -
         layout.offsets.begin() - 1;
}

// Threads split the queries, not the rows, so that one long row is shared too.
int64_t Grain(const RowLayout& layout) { return layout.first_only ? 4 : 16; }

// One thread's walk over its queries. A tile of tokens may span several rows.
class Walk {
 public:
  explicit Walk(const RankAttention& layer)
      : layer_(layer),
        seeds_(layer.dropout),
        scoring_(Factor::Prepared(layer.scoring.Rows(0, layer.scoring.rows - 1),
                                  scoring_buffer_)) {}

  // Computes the tile's queries for all heads.
  void Begin(Range tile) {
    tile_ = tile;
    const ConstMatrix& scoring = layer_.scoring;
    asked_ = asked_buffer_.Packed(tile.size, scoring.columns);
    Multiply(RowsOf(layer_.queries, tile), scoring_, asked_,
             scoring.Row(scoring.rows - 1));
  }

  // Calls visit(row, its tokens in the tile, their queries).
  template <typename Visit>
  void ForEachRow(const Visit& visit) {
    for (int64_t at = tile_.begin; at < tile_.end();) {
      const int64_t row = RowOf(layer_.layout, at);
      const Range tokens{
          at, std::min(layer_.layout.QueriesOf(row).end(), tile_.end()) - at};
      visit(row, tokens,
            Queries{ByHead(asked_, tokens),
                    seeds_.For(tokens, {0, layer_.heads})});
      at = tokens.end();
    }
  }

  // Part of a packed matrix for the tile, with a row for each token and head.
  Matrix ByHead(Matrix matrix, Range tokens) const {
    return matrix.Rows(tokens.begin - tile_.begin, tokens.size)
        .Reshaped(tokens.size * layer_.heads, matrix.columns / layer_.heads);
  }

 private:
  const RankAttention& layer_;
  DropoutSeeds seeds_;
  Buffer scoring_buffer_;
  Factor scoring_;
  Range tile_{};
  Buffer asked_buffer_;
  Matrix asked_;
};

// The gradients for the keys of a row that the previous thread began.
struct SharedRow {
  Range tokens{};
  Buffer buffers[2];
  Matrix keys, values;
};

class BackwardPass {
 public:
  BackwardPass(const RankAttention& layer, ConstMatrix output_gradient,
               const RankAttentionGradients& gradients)
      : layer_(layer),
        output_gradient_(output_gradient),
        gradients_(gradients),
        query_rank_(layer.queries.columns),
        scoring_transposed_(Factor::Transposed(
            layer.scoring.Rows(0, query_rank_), buffers_[0])),
        mixing_transposed_(Factor::Transposed(layer.mixing, buffers_[1])),
        scoring_sums_(layer.scoring.rows, layer.scoring.columns),
        mixing_sums_(layer.mixing.columns, layer.mixing.rows),
        shared_rows_(Threads()) {}

  void Run() {
    InParallel(layer_.layout.queries(), Grain(layer_.layout),
               [&](int part, Range queries) { RunPart(part, queries); });
    for (const SharedRow& shared : shared_rows_) {
      Add(shared.keys, RowsOf(gradients_.keys, shared.tokens));
      Add(shared.values, RowsOf(gradients_.values, shared.tokens));
    }
    Copy(scoring_sums_.Total(), gradients_.scoring);
    Transpose(mixing_sums_.Total(), gradients_.mixing);
  }

 private:
  void RunPart(int part, Range queries) {
    const Matrix scoring_sum = scoring_sums_.Start(part);
    const Matrix mixing_sum = mixing_sums_.Start(part);
    Walk walk(layer_);
    KeySet set(1);
    Buffer buffers[3];
    ForEachTile(queries, kTokenTile, [&](Range tile) {
      const ConstMatrix incoming = RowsOf(output_gradient_, tile);
      const Matrix context = buffers[0].Packed(tile.size, layer_.mixing.rows);
      const Matrix context_gradient =
          buffers[1].Packed(tile.size, layer_.mixing.rows);
      const Matrix asked_gradient =
          buffers[2].Packed(tile.size, layer_.scoring.columns);
      Multiply(incoming, mixing_transposed_, context_gradient);
      walk.Begin(tile);
      walk.ForEachRow([&](int64_t row, Range tokens,
                          const Queries& row_queries) {
        const Range keys = layer_.layout.KeysOf(row);
        const Range whole = layer_.layout.QueriesOf(row);
        if (tokens.begin == std::max(whole.begin, queries.begin)) {
          set.LoadForBackward(RowsOf(layer_.keys, keys),
                              RowsOf(layer_.values, keys));
        }
        set.AttendBackward(row_queries, walk.ByHead(context_gradient, tokens),
                           walk.ByHead(context, tokens),
                           walk.ByHead(asked_gradient, tokens));
        if (tokens.end() == std::min(whole.end(), queries.end())) {
          FinishRow(
              set, keys,
              whole.begin < queries.begin ? &shared_rows_[part] : nullptr);
        }
      });
      TransposedMultiplyAdd(incoming, context, mixing_sum);
      TransposedMultiplyAdd(RowsOf(layer_.queries, tile), asked_gradient,
                            scoring_sum.Rows(0, query_rank_));
      Add(asked_gradient,
          {scoring_sum.Row(query_rank_), tile.size, scoring_sum.columns, 0});
      Multiply(asked_gradient, scoring_transposed_,
               RowsOf(gradients_.queries, tile));
    });
  }

  void FinishRow(const KeySet& set, Range keys, SharedRow* shared) const {
    if (shared == nullptr) {
      Add(set.key_gradient(), RowsOf(gradients_.keys, keys));
      Add(set.value_gradient(), RowsOf(gradients_.values, keys));
      return;
    }
    shared->tokens = keys;
    shared->keys = shared->buffers[0].CopyOf(set.key_gradient());
    shared->values = shared->buffers[1].CopyOf(set.value_gradient());
  }

  const RankAttention& layer_;
  ConstMatrix output_gradient_;
  const RankAttentionGradients& gradients_;
  int64_t query_rank_;
  Buffer buffers_[2];
  Factor scoring_transposed_, mixing_transposed_;
  PartialSums scoring_sums_, mixing_sums_;
  std::vector<SharedRow> shared_rows_;
};

}  // namespace

void CpuPasses::Forward(const RankAttention& layer, Matrix output) const {
  const RowLayout& layout = layer.layout;
  Buffer mixing_buffer;
  const Factor mixing = Factor::Prepared(layer.mixing, mixing_buffer);
  InParallel(layout.queries(), Grain(layout), [&](int, Range queries) {
    Walk walk(layer);
    KeySet set(1);
    Buffer buffer;
    ForEachTile(queries, kTokenTile, [&](Range tile) {
      const Matrix context = buffer.Packed(tile.size, layer.mixing.rows);
      walk.Begin(tile);
      walk.ForEachRow(
          [&](int64_t row, Range tokens, const Queries& row_queries) {
            if (tokens.begin ==
                std::max(layout.QueriesOf(row).begin, queries.begin)) {
              set.Load(RowsOf(layer.keys, layout.KeysOf(row)),
                       RowsOf(layer.values, layout.KeysOf(row)));
            }
            set.Attend(row_queries, walk.ByHead(context, tokens));
          });
      Multiply(context, mixing, RowsOf(output, tile));
    });
  });
}

void CpuPasses::Backward(const RankAttention& layer,
                         ConstMatrix output_gradient,
                         const RankAttentionGradients& gradients) const {
  BackwardPass(layer, output_gradient, gradients).Run();
}

}  // namespace rankfold::fused::cpu
