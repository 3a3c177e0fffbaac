#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/key_set.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/pre_norm.h"
#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/token_dropout.h"

namespace rankfold::fused::cpu {
namespace {

// A factor with a block of columns for each head, in the forms that products
// read. `thin` is its input's place among the columns of RotaryFactors::thin.
class FactorByHead {
 public:
  FactorByHead(ConstMatrix factor, int64_t first_input, int64_t head_width,
               bool with_transposes)
      : thin_{first_input, factor.rows},
        width_(head_width),
        heads_(factor.columns / head_width),
        sums_(factor.rows, factor.columns) {
    InParallel(heads(), 2, [&](int, Range own) {
      for (int64_t i = own.begin; i < own.end(); ++i) {
        const ConstMatrix block = factor.Columns(i * width_, width_);
        Block& head = heads_[i];
        head.plain = Factor::Prepared(block, head.buffers[0]);
        if (with_transposes) {
          head.transposed = Factor::Transposed(block, head.buffers[1]);
        }
      }
    });
  }

  int64_t heads() const { return std::ssize(heads_); }
  Range thin() const { return thin_; }
  Factor transposed(int64_t head) const { return heads_[head].transposed; }
  PartialSums& sums() { return sums_; }

  Matrix Expand(ConstMatrix thin, int64_t head, Buffer& buffer) const {
    const Matrix wide = buffer.Aligned(thin.rows, width_);
    Multiply(ColumnsOf(thin, thin_), heads_[head].plain, wide);
    return wide;
  }

  // Adds to the gradient of the factor alone.
  void AddGradient(ConstMatrix thin, int64_t head, ConstMatrix wide,
                   Matrix sum) const {
    TransposedMultiplyAdd(ColumnsOf(thin, thin_), wide,
                          sum.Columns(head * width_, width_));
  }

  void ExpandBackward(ConstMatrix thin, int64_t head, ConstMatrix incoming,
                      Matrix thin_gradient, Matrix sum) const {
    AddGradient(thin, head, incoming, sum);
    MultiplyAdd(incoming, transposed(head), ColumnsOf(thin_gradient, thin_));
  }

 private:
  struct Block {
    Buffer buffers[2];
    Factor plain, transposed;
  };

  Range thin_;
  int64_t width_;
  std::vector<Block> heads_;
  PartialSums sums_;
};

// A thread's share of a thin result. Its first and last rows may be shared.
struct Share {
  Matrix Of(Range part) const {
    return sum.Rows(part.begin - tokens.begin, part.size);
  }

  Range tokens{};
  Buffer buffer;
  Matrix sum;
};

class RotaryPass {
 public:
  RotaryPass(const RotaryAttention& layer, bool backward)
      : layer_(layer),
        width_(layer.cos_sin.columns),
        query_(layer.factors.query, 0, width_, backward),
        key_(layer.factors.key, query_.thin().end(), width_, backward),
        value_(layer.factors.value, key_.thin().end(), width_, backward),
        output_(Buffer().TransposeOf(layer.factors.output), 0, width_,
                !backward),
        group_(query_.heads() / key_.heads()) {}

  void Forward(Matrix output) {
    ShareRows(output, [&](int, Range units, const Share& share) {
      Thread own = StartThread();
      ForEachKeySet(units, [&](Range tokens, int64_t shared) {
        own.set.Load(Rotated(key_, tokens, shared, own.keys),
                     value_.Expand(Thin(tokens), shared, own.values));
        const Matrix context = own.context.Aligned(tokens.size, width_);
        for (int64_t i = shared * group_; i < (shared + 1) * group_; ++i) {
          own.set.Attend(QueriesOf(tokens, i, own), context);
          MultiplyAdd(context, output_.transposed(i), share.Of(tokens));
        }
      });
    });
  }

  void Backward(ConstMatrix output_gradient,
                const RotaryFactors<float>& gradients) {
    ShareRows(gradients.thin, [&](int part, Range units, const Share& share) {
      Thread own = StartThread();
      const Matrix query_sum = query_.sums().Start(part);
      const Matrix key_sum = key_.sums().Start(part);
      const Matrix value_sum = value_.sums().Start(part);
      const Matrix output_sum = output_.sums().Start(part);
      Buffer buffers[2];
      ForEachKeySet(units, [&](Range tokens, int64_t shared) {
        const ConstMatrix thin = Thin(tokens);
        const ConstMatrix incoming = RowsOf(output_gradient, tokens);
        const Matrix outgoing = share.Of(tokens);
        own.set.LoadForBackward(Rotated(key_, tokens, shared, own.keys),
                                value_.Expand(thin, shared, own.values));
        const Matrix context = own.context.Aligned(tokens.size, width_);
        const Matrix gradient = buffers[0].Aligned(tokens.size, width_);
        const ConstMatrix angles = RowsOf(layer_.cos_sin, tokens);
        for (int64_t i = shared * group_; i < (shared + 1) * group_; ++i) {
          own.set.AttendBackward(QueriesOf(tokens, i, own),
                                 output_.Expand(incoming, i, buffers[1]),
                                 context, gradient);
          output_.AddGradient(incoming, i, context, output_sum);
          Rotate({gradient, angles, -1}, gradient);
          query_.ExpandBackward(thin, i, gradient, outgoing, query_sum);
        }
        Rotate({own.set.key_gradient(), angles, -1}, gradient);
        key_.ExpandBackward(thin, shared, gradient, outgoing, key_sum);
        value_.ExpandBackward(thin, shared, own.set.value_gradient(), outgoing,
                              value_sum);
      });
    });
    Copy(query_.sums().Total(), gradients.query);
    Copy(key_.sums().Total(), gradients.key);
    Copy(value_.sums().Total(), gradients.value);
    Transpose(output_.sums().Total(), gradients.output);
  }

 private:
  struct Thread {
    KeySet set;
    DropoutSeeds seeds;
    Buffer queries, keys, values, context;
  };

  Thread StartThread() const {
    return {KeySet(1 / std::sqrt(static_cast<float>(width_))),
            DropoutSeeds(layer_.dropout)};
  }

  ConstMatrix Thin(Range tokens) const {
    return RowsOf(layer_.factors.thin, tokens);
  }

  Matrix Rotated(const FactorByHead& factor, Range tokens, int64_t head,
                 Buffer& buffer) const {
    const Matrix wide = factor.Expand(Thin(tokens), head, buffer);
    Rotate({wide, RowsOf(layer_.cos_sin, tokens), 1}, wide);
    return wide;
  }

  Queries QueriesOf(Range tokens, int64_t head, Thread& own) const {
    return {Rotated(query_, tokens, head, own.queries),
            own.seeds.For(tokens, {head, 1}), layer_.causal};
  }

  // The work has a unit for each token and head of the keys, row after row. So
  // threads get equal shares of rows of any length, and of a single row.
  int64_t RowOfUnit(int64_t unit) const {
    const auto offsets = layer_.layout.offsets;
    return std::ranges::upper_bound(offsets, unit / key_.heads()) -
           offsets.begin() - 1;
  }

  void ShareRows(
      Matrix result,
      absl::FunctionRef<void(int part, Range units, const Share&)> work) const {
    const RowLayout& layout = layer_.layout;
    std::vector<Share> shares(Threads());
    InParallel(
        layout.queries() * key_.heads(), kTokenTile,
        [&](int part, Range units) {
          Share& share = shares[part];
          const int64_t begin = layout.offsets[RowOfUnit(units.begin)];
          share.tokens = {
              begin, layout.offsets[RowOfUnit(units.end() - 1) + 1] - begin};
          share.sum = share.buffer.Zeros(share.tokens.size, result.columns);
          work(part, units, share);
        });
    for (const Share& share : shares) {
      Add(share.sum, RowsOf(result, share.tokens));
    }
  }

  // Calls visit(a row's tokens, a head of its keys) for those that begin within
  // `units`.
  template <typename Visit>
  void ForEachKeySet(Range units, const Visit& visit) const {
    const int64_t last = RowOfUnit(units.end() - 1);
    for (int64_t row = RowOfUnit(units.begin); row <= last; ++row) {
      const Range tokens = layer_.layout.KeysOf(row);
      for (int64_t head = 0; head < key_.heads() && tokens.size > 0; ++head) {
        const int64_t unit = tokens.begin * key_.heads() + head * tokens.size;
        if (unit >= units.begin && unit < units.end()) visit(tokens, head);
      }
    }
  }

  const RotaryAttention& layer_;
  int64_t width_;
  // The last is transposed, so that it is split by columns too.
  FactorByHead query_, key_, value_, output_;
  int64_t group_;
};

}  // namespace

void Forward(const RotaryAttention& layer, Matrix output) {
  RotaryPass(layer, /*backward=*/false).Forward(output);
}

void Backward(const RotaryAttention& layer, ConstMatrix output_gradient,
              const RotaryFactors<float>& gradients) {
  RotaryPass(layer, /*backward=*/true).Backward(output_gradient, gradients);
}

}  // namespace rankfold::fused::cpu
