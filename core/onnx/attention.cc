#include "core/onnx/attention.h"

#include <cmath>
#include <utility>

namespace rankfold {
namespace {

// Two of these still add up to a finite number.
constexpr float kUnseen = -1e30;

}  // namespace

AttentionBuilder::AttentionBuilder(const ModelGraph& graph, const Value& mask,
                                   Value length, StoredLayers& layers,
                                   GraphBuilder& builder)
    : body_(*graph.transformer()),
      width_(graph.width),
      heads_(body_.heads),
      head_width_(width_ / heads_),
      layers_(layers),
      g_(builder),
      length_(std::move(length)) {
  const Value absent = g_.Op("Sub", {g_.Float(1), mask});
  padding_ = g_.Op("Unsqueeze",
                   {g_.Op("Mul", {absent, g_.Float(kUnseen)}), g_.Ints({1})});
}

Value AttentionBuilder::ScoreScale() {
  return g_.Float(1 / std::sqrt(static_cast<float>(head_width_)));
}

Value AttentionBuilder::Positions() {
  return g_.ToFloat(g_.Op("Range", {g_.Int(0), length_, g_.Int(1)}));
}

Value AttentionBuilder::Penalties(int reach) {
  Value& penalties = penalties_[reach];
  if (!penalties.empty()) return penalties;
  penalties = g_.Op("Unsqueeze", {padding_, g_.Ints({1})});
  if (reach == 0) return penalties;
  const Value places = Positions();
  const Value distances =
      g_.Op("Abs", {g_.Op("Sub", {g_.Reshape(places, {-1, 1}), places})});
  const Value far =
      g_.Op("Greater", {distances, g_.Float(static_cast<float>(reach))});
  return penalties = g_.Op(
             "Add",
             {penalties, g_.Op("Mul", {g_.ToFloat(far), g_.Float(kUnseen)})});
}

Value AttentionBuilder::ByHead(const Value& x) {
  return g_.Reshape(x, {0, 0, heads_, head_width_});
}

Value AttentionBuilder::Attend(const Value& queries, const Value& keys,
                               const Value& values, const Value& penalties) {
  const Value scores = g_.Op("MatMul", {g_.Transpose(queries, {0, 2, 1, 3}),
                                        g_.Transpose(keys, {0, 2, 3, 1})});
  const Value weights =
      g_.Op("Softmax",
            {g_.Op("Add", {g_.Op("Mul", {scores, ScoreScale()}), penalties})});
  const Value context =
      g_.Op("MatMul", {weights, g_.Transpose(values, {0, 2, 1, 3})});
  return g_.Reshape(g_.Transpose(context, {0, 2, 1, 3}), {0, 0, width_});
}

bool AttentionBuilder::FoldingPays(const Projections& all) const {
  const auto& [query, key, value, output] = all;
  if (query.rank == 0 || key.rank == 0 || value.rank == 0 || output.rank == 0) {
    return false;
  }
  constexpr int64_t kUsualLength = 64;
  // What moving each entry into its head and back costs, with the many small
  // products, in multiplications.
  constexpr int64_t kCostOfHeads = 400;
  const int64_t folded =
      heads_ * (query.rank * key.rank + value.rank * output.rank +
                kUsualLength * (key.rank + value.rank));
  return folded <= width_ * (query.rank + key.rank + value.rank + output.rank +
                             2 * kUsualLength + kCostOfHeads);
}

// For each head, Bq Bk' and Bv Ao are matrices over the ranks. So all heads
// share x Ak and x Av as their keys and values, and are only more queries.
Value AttentionBuilder::Folded(const Projections& all, const Value& asking,
                               const Value& x) {
  const auto& [query, key, value, output] = all;
  const bool integer = output.integer;
  const auto heads_first = [&](const Value& matrix, const Shape& order) {
    return g_.Transpose(g_.Reshape(matrix, {-1, heads_, head_width_}), order);
  };
  const Value of_keys =
      g_.Op("Mul", {heads_first(key.right, {1, 2, 0}), ScoreScale()});
  const auto against_keys = [&](const Value& rows, const Shape& shape) {
    const Value folded =
        g_.Op("MatMul", {heads_first(rows, {1, 0, 2}), of_keys});
    return g_.Reshape(g_.Transpose(folded, {1, 0, 2}), shape);
  };
  const Value of_values = g_.Reshape(
      g_.Op("MatMul",
            {heads_first(value.right, {1, 0, 2}),
             g_.Reshape(output.left, {heads_, head_width_, output.rank})}),
      {-1, output.rank});

  std::vector<Value> lefts = {key.left, value.left};
  Shape ranks = {key.rank, value.rank};
  if (asking == x) {
    lefts.push_back(query.left);
    ranks.push_back(query.rank);
  }
  std::vector<Value> thin = g_.Split(
      g_.Op("MatMul", {x, g_.Op("Concat", lefts, {{"axis", 1}})}), ranks);
  if (asking != x) thin.push_back(g_.Op("MatMul", {asking, query.left}));
  const Value queries = g_.Reshape(
      layers_.Multiply(thin[2], against_keys(query.right, {query.rank, -1}),
                       against_keys(query.bias, {-1}), integer),
      {0, -1, key.rank});
  const Value scores =
      g_.Op("MatMul", {queries, g_.Transpose(thin[0], {0, 2, 1})});
  const Value weights = g_.Op("Softmax", {g_.Op("Add", {scores, padding_})});
  const Value context = g_.Reshape(g_.Op("MatMul", {weights, thin[1]}),
                                   {0, -1, heads_ * value.rank});
  // The weights sum to 1, so the values' bias passes as it is.
  const Value bias = g_.Op(
      "Add", {g_.Op("MatMul",
                    {g_.Op("MatMul", {value.bias, output.left}), output.right}),
              output.bias});
  return layers_.Apply({output.rank, of_values, output.right, bias, integer},
                       context);
}

Value AttentionBuilder::Plain(const TransformerBlock& block,
                              const Value& asking, const Value& x) {
  // The keys' bias adds the same to all of a query's scores.
  Matrix key = block.key;
  key.bias = false;
  const Projections all{layers_.FactorsOf(block.query), layers_.FactorsOf(key),
                        layers_.FactorsOf(block.value),
                        layers_.FactorsOf(block.attention_output)};
  if (FoldingPays(all)) return Folded(all, asking, x);
  const Value queries = ByHead(layers_.Apply(all.query, asking));
  const Value keys = ByHead(layers_.Apply(all.key, x));
  const Value values = ByHead(layers_.Apply(all.value, x));
  return layers_.Apply(all.output, Attend(queries, keys, values, Penalties(0)));
}

Value AttentionBuilder::Rotate(const Value& x, double theta) {
  const int64_t half = head_width_ / 2;
  std::vector<Value>& turn = cos_sin_[theta];
  if (turn.empty()) {
    // The first half's are negative, for the sign of its sines.
    std::vector<float> frequencies(2 * half);
    for (int64_t i = 0; i < half; ++i) {
      frequencies[half + i] =
          1 / std::pow(static_cast<float>(theta),
                       static_cast<float>(i) / static_cast<float>(half));
      frequencies[i] = -frequencies[half + i];
    }
    const Value angles = g_.Op(
        "Mul", {g_.Reshape(Positions(), {-1, 1, 1}), g_.Floats(frequencies)});
    turn = {g_.Op("Cos", {angles}), g_.Op("Sin", {angles})};
  }
  const std::vector<Value> halves = g_.Split(x, {half, half});
  const Value swapped = g_.Op("Concat", {halves[1], halves[0]}, {{"axis", -1}});
  return g_.Op("Add",
               {g_.Op("Mul", {x, turn[0]}), g_.Op("Mul", {swapped, turn[1]})});
}

Value AttentionBuilder::Rotary(const TransformerBlock& block, const Value& x) {
  const std::vector<Value> parts =
      g_.Split(layers_.Apply(layers_.FactorsOf(block.query), x),
               {width_, width_, width_});
  const double theta =
      (block.reach > 0 ? body_.local_rope_theta : body_.rope_theta).value();
  const Value queries = Rotate(ByHead(parts[0]), theta);
  const Value keys = Rotate(ByHead(parts[1]), theta);
  const Value values = ByHead(parts[2]);
  const Value context = Attend(queries, keys, values, Penalties(block.reach));
  return layers_.Apply(layers_.FactorsOf(block.attention_output), context);
}

}  // namespace rankfold
