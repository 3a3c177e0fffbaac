// Attention for both the ordinary and the rank-space form. A block has one head
// of one row, and scores exist only a tile at a time in its shared memory.

#include <cmath>

#include "kernels/cuda/block_product.h"
#include "kernels/cuda/products.h"

namespace rankfold::fused::cuda {
namespace {

// Row lengths are known only on the device, so this many blocks share a row.
constexpr unsigned kBlocksInRow = 2;

// A matrix whose columns are split among the heads, or shared by them.
template <typename T>
struct ByHead {
  MatrixView<T> all;
  int64_t width;
  int64_t step;
  // The neighbouring heads that have the same columns.
  int64_t group = 1;

  __device__ MatrixView<T> Of(Range tokens) const {
    return RowsOf(all, tokens).Columns(blockIdx.y / group * step, width);
  }
};

template <typename T>
ByHead<T> Split(MatrixView<T> matrix, int64_t heads, int64_t group = 1) {
  const int64_t width = matrix.columns * group / heads;
  return {matrix, width, width, group};
}

template <typename T>
ByHead<T> Whole(MatrixView<T> matrix) {
  return {matrix, matrix.columns, 0};
}

struct Problem {
  ByHead<const float> queries, keys, values;
  // If it is wider than the values, they get a last column of ones. A backward
  // pass skips it if it has no rows.
  ByHead<float> context;
  RowLayout layout;
  int64_t heads;
  float scale;
  Mask mask;
  bool causal = false;
};

struct Gradients {
  ByHead<const float> context;
  ByHead<float> queries, keys, values;
};

template <typename T>
struct Memory {
  Stage<T> stage;
  Tile scores;
  // For each query of the tile.
  float largest[kTile];
  float shares[kTile];
  float totals[kTile];
  uint32_t seeds[kTile];
};

// One tile of queries, on its way through the keys of its row.
template <typename T>
class QueryTile {
 public:
  __device__ QueryTile(const Problem& problem, Range queries)
      : p_(problem),
        memory_(Shared<Memory<T>>()),
        queries_(queries),
        keys_(problem.layout.KeysOf(blockIdx.x)) {
    if (problem.causal) keys_.size = queries.end() - keys_.begin;
  }

  // Comes first. Both passes call it, because a saved log-sum would be too
  // coarse at large scores.
  __device__ void Normalise() const {
    float largest = -INFINITY;
    float sum = 0;
    ForEachKeyTile([&](Range keys) {
      Score(keys, [](int, int64_t, float score) { return score; });
      for (int j = 0; j < keys.size && HasQuery(); ++j) {
        const float score = memory_.scores.at[Thread()][j];
        const float next = fmaxf(largest, score);
        sum = sum * Power(largest, next) + Power(score, next);
        largest = next;
      }
    });
    if (!HasQuery()) return;
    // Score's barriers come before these are read.
    memory_.largest[Thread()] = largest;
    memory_.shares[Thread()] = 1 / sum;
    memory_.seeds[Thread()] =
        p_.mask.Seed(queries_.begin + Thread(), blockIdx.y);
  }

  __device__ void Attend() const {
    ForEachKeyTile([&](Range keys) {
      Score(keys, [&](int i, int64_t place, float score) {
        return p_.mask.Apply(Softmax(i, score), memory_.seeds[i], place);
      });
      const ConstMatrix values = p_.values.Of(keys);
      BlockProduct(
          memory_.stage, {queries_.size, p_.context.width, keys.size},
          Plain(memory_.scores.View()),
          Reading<true>([=](int j, int c) { return ValueOf(values, j, c); }),
          AddTo(p_.context.Of(queries_)));
    });
  }

  // With p the softmax, w the weights after dropout and g their gradient, the
  // scores' gradient is w * g - p * sum(w * g). The sum is of the same rounded
  // products, so that the two terms cancel where one key has all the weight.
  __device__ void Differentiate(const Gradients& gradients) const {
    const ConstMatrix incoming = gradients.context.Of(queries_);
    Tile& tile = memory_.scores;
    // The sign marks a dropped weight, so one tile holds both p and w.
    const auto signed_softmax = [&](int i, int64_t place, float score) {
      const float softmax = Softmax(i, score);
      return p_.mask.Keeps(memory_.seeds[i], place) ? softmax : -softmax;
    };
    const auto weight = [&](int i, int j) {
      return fmaxf(tile.at[i][j], 0) * p_.mask.scale();
    };
    float total = 0;
    ForEachKeyTile([&](Range keys) {
      Score(keys, signed_softmax);
      WeightGradients(keys, incoming, [&](int i, int j, float value) {
        tile.at[i][j] = weight(i, j) * value;
      });
      for (int j = 0; j < keys.size && HasQuery(); ++j) {
        total += tile.at[Thread()][j];
      }
    });
    if (HasQuery()) memory_.totals[Thread()] = total;
    ForEachKeyTile([&](Range keys) {
      Score(keys, signed_softmax);
      BlockProduct(memory_.stage, {keys.size, p_.values.width, queries_.size},
                   Reading<false>([&](int j, int i) { return weight(i, j); }),
                   Plain(incoming), AtomicAddTo(gradients.values.Of(keys)));
      WeightGradients(keys, incoming, [&](int i, int j, float value) {
        tile.at[i][j] = p_.scale * (weight(i, j) * value -
                                    fabsf(tile.at[i][j]) * memory_.totals[i]);
      });
      BlockProduct(memory_.stage, {queries_.size, p_.keys.width, keys.size},
                   Plain(tile.View()), Plain(p_.keys.Of(keys)),
                   AddTo(gradients.queries.Of(queries_)));
      BlockProduct(memory_.stage, {keys.size, p_.keys.width, queries_.size},
                   Transposed(tile.View()), Plain(p_.queries.Of(queries_)),
                   AtomicAddTo(gradients.keys.Of(keys)));
    });
  }

 private:
  __device__ static float ValueOf(ConstMatrix values, int key, int column) {
    return column < values.columns ? values.Row(key)[column] : 1.0F;
  }

  // Thread i looks after query i.
  __device__ bool HasQuery() const { return Thread() < queries_.size; }

  __device__ float Power(float score, float largest) const {
    return expf((score - largest) * p_.scale);
  }
  __device__ float Softmax(int query, float score) const {
    return Power(score, memory_.largest[query]) * memory_.shares[query];
  }

  template <typename Store>
  __device__ void WeightGradients(Range keys, ConstMatrix incoming,
                                  const Store& store) const {
    const ConstMatrix values = p_.values.Of(keys);
    BlockProduct(memory_.stage, {queries_.size, keys.size, incoming.columns},
                 Plain(incoming), Reading<false>([=](int c, int j) {
                   return ValueOf(values, j, c);
                 }),
                 store);
  }

  template <typename Visit>
  __device__ void ForEachKeyTile(const Visit& visit) const {
    for (int64_t tile = 0; tile * kTile < keys_.size; ++tile) {
      const Range keys = TileOf(tile, kTile, keys_.size);
      visit(Range{keys_.begin + keys.begin, keys.size});
    }
  }

  // Fills the tile with transform(query, the key's place in its row, score).
  template <typename Transform>
  __device__ void Score(Range keys, const Transform& transform) const {
    BlockProduct(memory_.stage, {queries_.size, keys.size, p_.keys.width},
                 Plain(p_.queries.Of(queries_)), Transposed(p_.keys.Of(keys)),
                 [&](int i, int j, float value) {
                   const bool later =
                       p_.causal && keys.begin + j > queries_.begin + i;
                   memory_.scores.at[i][j] = transform(
                       i, keys.begin - keys_.begin + j, later ? -1e30F : value);
                 });
  }

  const Problem& p_;
  Memory<T>& memory_;
  Range queries_;
  Range keys_;
};

template <typename T, typename Visit>
__device__ void ForEachQueryTile(const Problem& problem, const Visit& visit) {
  const Range row = problem.layout.QueriesOf(blockIdx.x);
  for (int64_t tile = blockIdx.z; tile * kTile < row.size;
       tile += kBlocksInRow) {
    const Range queries = TileOf(tile, kTile, row.size);
    visit(QueryTile<T>(problem, {row.begin + queries.begin, queries.size}));
  }
}

template <typename T>
__global__ void ForwardKernel(const __grid_constant__ Problem problem) {
  ForEachQueryTile<T>(problem, [](const QueryTile<T>& tile) {
    tile.Normalise();
    tile.Attend();
  });
}

template <typename T>
__global__ void BackwardKernel(const __grid_constant__ Problem problem,
                               const __grid_constant__ Gradients gradients) {
  ForEachQueryTile<T>(problem, [&](const QueryTile<T>& tile) {
    tile.Normalise();
    if (problem.context.all.rows > 0) tile.Attend();
    tile.Differentiate(gradients);
  });
}

// Computes the context, and adds to `gradients` if they are given.
void Run(const Runtime& runtime, const Problem& problem,
         const Gradients* gradients = nullptr) {
  if (problem.context.all.rows > 0) Zero(runtime, problem.context.all);
  const dim3 grid(problem.layout.rows(), problem.heads,
                  problem.layout.first_only ? 1 : kBlocksInRow);
  WithOperandType(runtime, [&]<typename T>(T) {
    if (gradients == nullptr) {
      Launch(runtime, ForwardKernel<T>, grid, problem);
    } else {
      Launch(runtime, BackwardKernel<T>, grid, problem, *gradients);
    }
  });
}

Problem ProblemOf(const Attention& layer, Matrix context) {
  const ByHead<const float> keys =
      Split(layer.keys, layer.heads, layer.group());
  return {Split(layer.queries, layer.heads),
          keys,
          Split(layer.values, layer.heads, layer.group()),
          Split(context, layer.heads),
          layer.layout,
          layer.heads,
          1 / std::sqrt(static_cast<float>(keys.width)),
          Mask(layer.dropout),
          layer.causal};
}

// Every head's queries and context in rank space, for the length of one pass.
struct RankSpace {
  RankSpace(const Runtime& runtime, const RankAttention& layer)
      : scoring(layer.scoring.Rows(0, layer.queries.columns)),
        head_queries(runtime, layer.queries.rows, scoring.columns),
        context(runtime, layer.queries.rows, layer.mixing.rows),
        problem{Split<const float>(head_queries.view, layer.heads),
                Whole(layer.keys),
                Whole(layer.values),
                Split(context.view, layer.heads),
                layer.layout,
                layer.heads,
                1,
                Mask(layer.dropout)} {
    Multiply(runtime, layer.queries, scoring, head_queries.view,
             layer.scoring.Row(scoring.rows));
  }

  // Without its bias.
  ConstMatrix scoring;
  Scratch head_queries, context;
  Problem problem;
};

}  // namespace

void CudaPasses::Forward(const Attention& layer, Matrix output) const {
  Run(runtime_, ProblemOf(layer, output));
}

void CudaPasses::Backward(const Attention& layer, ConstMatrix output_gradient,
                          const AttentionGradients& gradients) const {
  const Gradients split{Split(output_gradient, layer.heads),
                        Split(gradients.queries, layer.heads),
                        Split(gradients.keys, layer.heads, layer.group()),
                        Split(gradients.values, layer.heads, layer.group())};
  Run(runtime_, ProblemOf(layer, {}), &split);
}

void CudaPasses::Forward(const RankAttention& layer, Matrix output) const {
  const RankSpace space(runtime_, layer);
  Run(runtime_, space.problem);
  Multiply(runtime_, space.context.view, layer.mixing, output);
}

void CudaPasses::Backward(const RankAttention& layer,
                          ConstMatrix output_gradient,
                          const RankAttentionGradients& gradients) const {
  const RankSpace space(runtime_, layer);
  const Scratch context(runtime_, layer.queries.rows, layer.mixing.rows);
  const Scratch head_queries(runtime_, layer.queries.rows,
                             layer.scoring.columns);
  MultiplyByTransposed(runtime_, output_gradient, layer.mixing, context.view);
  Zero(runtime_, head_queries.view);
  const Gradients split{Split<const float>(context.view, layer.heads),
                        Split(head_queries.view, layer.heads),
                        Whole(gradients.keys), Whole(gradients.values)};
  Run(runtime_, space.problem, &split);
  const int64_t rank = space.scoring.rows;
  SumOverTokens(runtime_, space.context.view, output_gradient,
                gradients.mixing);
  SumOverTokens(runtime_, layer.queries, head_queries.view,
                gradients.scoring.Rows(0, rank));
  SumRows(runtime_, head_queries.view, gradients.scoring.Rows(rank, 1));
  MultiplyByTransposed(runtime_, head_queries.view, space.scoring,
                       gradients.queries);
}

}  // namespace rankfold::fused::cuda
