#include "core/onnx/stored_layers.h"

#include <algorithm>
#include <vector>

#include "core/schema/model_size.h"

namespace rankfold {
namespace {

using onnx::TensorProto;
using Stored = StoredTensor::Type;

// Without VNNI, an x86 processor adds two products of a byte and a weight in 16
// bits, which larger weights would overflow.
constexpr float kLargestCode = 64;

bool IsInteger(const StoredTensor& stored) {
  return stored.type == Stored::kInt8 || stored.type == Stored::kInt4;
}

TensorProto::DataType OnnxType(Stored type) {
  switch (type) {
    case Stored::kFloat64:
      return TensorProto::DOUBLE;
    case Stored::kFloat16:
      return TensorProto::FLOAT16;
    case Stored::kBfloat16:
      return TensorProto::BFLOAT16;
    case Stored::kInt8:
      return TensorProto::INT8;
    default:
      return TensorProto::FLOAT;
  }
}

int64_t ProductOf(std::span<const int> modes, int begin, int end) {
  return Product(Shape(modes.begin() + begin, modes.begin() + end));
}

bool IsEmpty(const v1::LayerPlan& layer) {
  return std::ranges::count(layer.ranks(), 0) > 0;
}

}  // namespace

Value StoredLayers::Codes(const StoredTensor& stored) {
  Value& codes = codes_[&stored];
  if (!codes.empty()) return codes;
  if (stored.type != Stored::kInt4) {
    return codes =
               g_.Constant(OnnxType(stored.type), stored.shape, stored.bytes);
  }
  const Value pairs = g_.ToFloat(g_.Constant(
      TensorProto::UINT8, {std::ssize(stored.bytes), 1}, stored.bytes));
  const Value high = g_.Op("Floor", {g_.Op("Div", {pairs, g_.Float(16)})});
  const Value low = g_.Op("Sub", {pairs, g_.Op("Mul", {high, g_.Float(16)})});
  Value nibbles = g_.Op("Concat", {low, high}, {{"axis", 1}});
  if (const int64_t count = Product(stored.shape); count % 2 == 1) {
    nibbles = g_.Slice(g_.Reshape(nibbles, {-1}), 0, 0, count);
  }
  return codes = g_.Op("Sub", {g_.Reshape(nibbles, stored.shape), g_.Float(8)});
}

Value StoredLayers::Scales(const StoredTensor& stored) {
  Value& scales = scales_[&stored];
  if (scales.empty()) {
    scales = g_.ToFloat(
        g_.Constant(TensorProto::BFLOAT16, stored.scales_shape, stored.scales));
  }
  return scales;
}

Value StoredLayers::Tensor(const std::string& name) {
  const StoredTensor& stored = *model_.Find(name);
  Value value = Codes(stored);
  if (OnnxType(stored.type) != TensorProto::FLOAT) value = g_.ToFloat(value);
  if (const auto change = model_.ChangeOf(name)) {
    return g_.Op(
        "Add",
        {value, g_.Op("MatMul", {Codes(change->up), Codes(change->down)})});
  }
  return IsInteger(stored) ? g_.Op("Mul", {value, Scales(stored)}) : value;
}

Value StoredLayers::Merged(const v1::LayerPlan& layer, int begin, int end) {
  Value merged = Tensor(CoreName(layer.name(), begin));
  for (int k = begin + 1; k < end; ++k) {
    const int64_t rank = layer.ranks(k - 1);
    merged = g_.Op("MatMul",
                   {g_.Reshape(merged, {-1, rank}),
                    g_.Reshape(Tensor(CoreName(layer.name(), k)), {rank, -1})});
  }
  return merged;
}

Factors StoredLayers::FactorsOf(const Matrix& matrix) {
  Factors own{.bias = matrix.bias ? Tensor(matrix.name + ".bias") : ""};
  const auto found = model_.tensorised().find(matrix.name);
  const bool dense = found == model_.tensorised().end();
  const std::string first =
      dense ? matrix.name + ".weight" : CoreName(matrix.name, 0);
  // A head and a DLRM's layers do too little work to pay for the rounding.
  own.integer = integer_products_ && IsInteger(*model_.Find(first)) &&
                graph_.transformer() != nullptr && !graph_.IsHeadTensor(first);
  if (dense) {
    own.right = g_.Transpose(Tensor(first), {1, 0});
    return own;
  }
  const v1::LayerPlan& layer = found->second;
  if (IsEmpty(layer)) {
    return {1, g_.Zeros({matrix.rows, 1}), g_.Zeros({1, matrix.columns}),
            own.bias, own.integer};
  }
  const int middle = layer.row_modes_size();
  const int64_t rank = layer.ranks(middle - 1);
  Value left = g_.Reshape(Merged(layer, 0, middle), {-1, rank});
  if (ProductOf(layer.row_modes(), 0, middle) > matrix.rows) {
    left = g_.Slice(left, 0, 0, matrix.rows);
  }
  const int later = layer.column_modes_size();
  own.right = g_.Reshape(Merged(layer, middle, middle + later), {rank, -1});
  if (ProductOf(layer.column_modes(), 0, later) > matrix.columns) {
    own.right = g_.Slice(own.right, 1, 0, matrix.columns);
  }
  if (rank * (matrix.rows + matrix.columns) >= matrix.rows * matrix.columns) {
    own.right = g_.Op("MatMul", {left, own.right});
  } else {
    own.rank = rank;
    own.left = left;
  }
  return own;
}

Value StoredLayers::Multiply(const Value& x, const Value& matrix,
                             const Value& bias, bool integer) {
  Value y;
  if (integer) {
    const Value widest = g_.Op("ReduceMax", {g_.Op("Abs", {matrix})},
                               {{"axes", Shape{0}}, {"keepdims", 0}});
    const Value steps = g_.Op("Div", {g_.Op("Max", {widest, g_.Float(1e-20)}),
                                      g_.Float(kLargestCode)});
    const Value codes =
        g_.Op("Cast", {g_.Op("Round", {g_.Op("Div", {matrix, steps})})},
              {{"to", TensorProto::INT8}});
    // ONNX Runtime fuses the rest, with the bias, into one operator.
    const std::vector<Value> input = g_.Ops("DynamicQuantizeLinear", {x}, 3);
    const Value sums =
        g_.ToFloat(g_.Op("MatMulInteger", {input[0], codes, input[2]}));
    y = g_.Op("Mul", {sums, g_.Op("Mul", {input[1], steps})});
  } else {
    y = g_.Op("MatMul", {x, matrix});
  }
  return bias.empty() ? y : g_.Op("Add", {y, bias});
}

Value StoredLayers::Apply(const Factors& layer, const Value& x) {
  return Multiply(layer.rank == 0 ? x : g_.Op("MatMul", {x, layer.left}),
                  layer.right, layer.bias, layer.integer);
}

Value StoredLayers::MergedTable(const v1::LayerPlan& layer, int begin,
                                int end) {
  const int cores = layer.row_modes_size();
  // The merged axes alternate between rows and columns.
  Shape shape = {begin == 0 ? 1 : layer.ranks(begin - 1)};
  Shape rows;
  Shape rest = {0};
  for (int k = begin; k < end; ++k) {
    rows.push_back(std::ssize(shape));
    rest.push_back(std::ssize(shape) + 1);
    shape.insert(shape.end(), {layer.row_modes(k), layer.column_modes(k)});
  }
  rest.push_back(std::ssize(shape));
  shape.push_back(end == cores ? 1 : layer.ranks(end - 1));
  rows.insert(rows.end(), rest.begin(), rest.end());
  const Value sorted =
      g_.Transpose(g_.Reshape(Merged(layer, begin, end), shape), rows);
  const int64_t count = ProductOf(layer.row_modes(), begin, end);
  return g_.Reshape(sorted, begin == 0 ? Shape{count, -1, shape.back()}
                                       : Shape{count, shape.front(), -1});
}

Value StoredLayers::LookupInCores(const v1::LayerPlan& layer, const Value& ids,
                                  int axes) {
  const int cores = layer.row_modes_size();
  if (IsPlainTable(layer)) {
    const int64_t rank = layer.ranks(0);
    const Value table = g_.Reshape(Merged(layer, 0, 1), {-1, rank});
    return g_.Op("MatMul", {g_.Op("Gather", {table, ids}),
                            g_.Reshape(Merged(layer, 1, 2), {rank, -1})});
  }
  const int middle = (cores + 1) / 2;
  const Value later = g_.Int(ProductOf(layer.row_modes(), middle, cores));
  Value rows = g_.Op(
      "Gather", {MergedTable(layer, 0, middle), g_.Op("Div", {ids, later})});
  if (middle < cores) {
    rows = g_.Op("MatMul",
                 {rows, g_.Op("Gather", {MergedTable(layer, middle, cores),
                                         g_.Op("Mod", {ids, later})})});
  }
  Shape flat(axes, 0);
  flat.push_back(ProductOf(layer.column_modes(), 0, cores));
  rows = g_.Reshape(rows, flat);
  return flat.back() > layer.columns()
             ? g_.Slice(rows, axes, 0, layer.columns())
             : rows;
}

Value StoredLayers::Lookup(const Matrix& table, const Value& ids, int axes) {
  if (const auto found = model_.tensorised().find(table.name);
      found != model_.tensorised().end()) {
    return LookupInCores(found->second, ids, axes);
  }
  const std::string name = table.name + ".weight";
  const StoredTensor& stored = *model_.Find(name);
  if (stored.type != Stored::kInt8 ||
      stored.scales_shape != Shape{table.rows, 1}) {
    return g_.Op("Gather", {Tensor(name), ids});
  }
  // A large table then stays small in memory too.
  return g_.Op("Mul", {g_.ToFloat(g_.Op("Gather", {Codes(stored), ids})),
                       g_.Op("Gather", {Scales(stored), ids})});
}

Value StoredLayers::Normalise(const NormLayer& norm, const Value& x) {
  if (norm.name.empty()) return x;
  const Value gains = Tensor(norm.name + ".weight");
  const Value shifts = norm.kind == NormLayer::Kind::kLayerNorm
                           ? Tensor(norm.name + ".bias")
                           : g_.Zeros({graph_.width});
  return g_.Op("LayerNormalization", {x, gains, shifts},
               {{"epsilon", static_cast<float>(
                                norm.epsilon.value_or(graph_.norm_epsilon))}});
}

Value StoredLayers::ApplyHead(Value x) {
  const Head& head = graph_.head;
  if (head.dense) {
    x = Apply(FactorsOf(*head.dense), x);
    const bool relu = head.activation == Head::Activation::kRelu;
    x = head.activation == Head::Activation::kGelu
            ? g_.Gelu(x)
            : g_.Op(relu ? "Relu" : "Tanh", {x});
  }
  if (head.norm) x = Normalise(*head.norm, x);
  if (head.output) {
    x = Apply(FactorsOf(*head.output), x);
    return head.binary ? g_.Op("Pad", {x, g_.Ints({0, 1, 0, 0})}) : x;
  }
  const auto scored = [&](const std::string& name) {
    const Value all = Tensor(name);
    return head.scored_tokens.empty()
               ? all
               : g_.Op("Gather", {all, g_.Ints(head.scored_tokens)});
  };
  const Value table = scored(graph_.transformer()->words.name + ".weight");
  return Multiply(x, g_.Transpose(table, {1, 0}),
                  head.tied_bias ? scored(*head.tied_bias) : "",
                  /*integer=*/false);
}

}  // namespace rankfold
