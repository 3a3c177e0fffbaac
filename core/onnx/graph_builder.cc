#include "core/onnx/graph_builder.h"

#include <numbers>
#include <span>

#include "absl/strings/str_cat.h"

namespace rankfold {
namespace {

using onnx::AttributeProto;
using onnx::TensorProto;

template <typename Number>
std::string_view BytesOf(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()),
          std::span(numbers).size_bytes()};
}

void Describe(const std::string& name, GraphBuilder::Type type,
              const GraphBuilder::Dimensions& shape,
              onnx::ValueInfoProto& info) {
  info.set_name(name);
  onnx::TypeProto::Tensor& tensor = *info.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(type);
  for (const auto& size : shape) {
    onnx::TensorShapeProto::Dimension& own = *tensor.mutable_shape()->add_dim();
    if (const auto* fixed = std::get_if<int64_t>(&size)) {
      own.set_dim_value(*fixed);
    } else {
      own.set_dim_param(std::get<const char*>(size));
    }
  }
}

}  // namespace

// Short, because a small model's graph is a real part of its file.
Value GraphBuilder::NewName() { return absl::StrCat(absl::Hex(names_++)); }

Value GraphBuilder::Input(const std::string& name, Type type,
                          const Dimensions& shape) {
  Describe(name, type, shape, *graph_.add_input());
  return name;
}

void GraphBuilder::Output(const Value& value, const std::string& name,
                          const Dimensions& shape) {
  Op("Identity", {value});
  graph_.mutable_node()->rbegin()->set_output(0, name);
  Describe(name, TensorProto::FLOAT, shape, *graph_.add_output());
}

Value GraphBuilder::Constant(Type type, const Shape& shape,
                             std::string_view bytes) {
  TensorProto& tensor = *graph_.add_initializer();
  tensor.set_name(NewName());
  tensor.set_data_type(type);
  tensor.mutable_dims()->Assign(shape.begin(), shape.end());
  tensor.set_raw_data(bytes);
  return tensor.name();
}

Value GraphBuilder::Shared(Type type, const Shape& shape,
                           std::string_view bytes) {
  Value& value = shared_[absl::StrCat(type, " ", shape.size(), " ", bytes)];
  if (value.empty()) value = Constant(type, shape, bytes);
  return value;
}

Value GraphBuilder::Floats(const std::vector<float>& values) {
  return Shared(TensorProto::FLOAT, {std::ssize(values)}, BytesOf(values));
}

Value GraphBuilder::Float(float value) {
  return Shared(TensorProto::FLOAT, {}, BytesOf(std::vector{value}));
}

Value GraphBuilder::Int(int64_t value) {
  return Shared(TensorProto::INT64, {}, BytesOf(Shape{value}));
}

Value GraphBuilder::Ints(const Shape& values) {
  return Shared(TensorProto::INT64, {std::ssize(values)}, BytesOf(values));
}

std::vector<Value> GraphBuilder::Ops(const char* type,
                                     const std::vector<Value>& inputs,
                                     size_t outputs,
                                     const Attributes& attributes) {
  onnx::NodeProto& node = *graph_.add_node();
  node.set_op_type(type);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  for (size_t i = 0; i < outputs; ++i) node.add_output(NewName());
  for (const auto& [name, value] : attributes) {
    AttributeProto& own = *node.add_attribute();
    own.set_name(name);
    if (const auto* whole = std::get_if<int>(&value)) {
      own.set_type(AttributeProto::INT);
      own.set_i(*whole);
    } else if (const auto* real = std::get_if<float>(&value)) {
      own.set_type(AttributeProto::FLOAT);
      own.set_f(*real);
    } else {
      const auto& list = std::get<Shape>(value);
      own.set_type(AttributeProto::INTS);
      own.mutable_ints()->Assign(list.begin(), list.end());
    }
  }
  return {node.output().begin(), node.output().end()};
}

Value GraphBuilder::Op(const char* type, const std::vector<Value>& inputs,
                       const Attributes& attributes) {
  return Ops(type, inputs, 1, attributes)[0];
}

Value GraphBuilder::Reshape(const Value& x, const Shape& shape) {
  return Op("Reshape", {x, Ints(shape)});
}

Value GraphBuilder::Transpose(const Value& x, const Shape& order) {
  return Op("Transpose", {x}, {{"perm", order}});
}

Value GraphBuilder::Slice(const Value& x, int axis, int64_t begin,
                          int64_t end) {
  return Op("Slice", {x, Ints({begin}), Ints({end}), Ints({axis})});
}

std::vector<Value> GraphBuilder::Split(const Value& x, const Shape& sizes) {
  return Ops("Split", {x, Ints(sizes)}, sizes.size(), {{"axis", -1}});
}

Value GraphBuilder::ToFloat(const Value& x) {
  return Op("Cast", {x}, {{"to", TensorProto::FLOAT}});
}

Value GraphBuilder::Zeros(const Shape& shape) {
  return Op("ConstantOfShape", {Ints(shape)});
}

Value GraphBuilder::Gelu(const Value& x) {
  const Value erf =
      Op("Erf", {Op("Div", {x, Float(std::numbers::sqrt2_v<float>)})});
  return Op("Mul", {Op("Mul", {x, Op("Add", {erf, Float(1)})}), Float(0.5)});
}

}  // namespace rankfold
