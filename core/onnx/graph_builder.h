#ifndef RANKFOLD_CORE_ONNX_GRAPH_BUILDER_H_
#define RANKFOLD_CORE_ONNX_GRAPH_BUILDER_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/schema/shapes.h"
#include "onnx/onnx.pb.h"

namespace rankfold {

// The name of a tensor in a graph.
using Value = std::string;

// Appends operators of ONNX's standard set to a graph.
class GraphBuilder {
 public:
  // The first with LayerNormalization.
  static constexpr int kOpset = 17;

  using Type = onnx::TensorProto::DataType;
  using Attributes =
      std::vector<std::pair<const char*, std::variant<int, float, Shape>>>;
  // Each is fixed, or has a name.
  using Dimensions = std::vector<std::variant<int64_t, const char*>>;

  // `graph` must outlive this.
  explicit GraphBuilder(onnx::GraphProto& graph) : graph_(graph) {}

  Value Input(const std::string& name, Type type, const Dimensions& shape);
  void Output(const Value& value, const std::string& name,
              const Dimensions& shape);

  // `bytes` are little-endian.
  Value Constant(Type type, const Shape& shape, std::string_view bytes);
  Value Floats(const std::vector<float>& values);
  // These three make each constant once.
  Value Float(float value);
  Value Int(int64_t value);
  Value Ints(const Shape& values);

  Value Op(const char* type, const std::vector<Value>& inputs,
           const Attributes& attributes = {});
  std::vector<Value> Ops(const char* type, const std::vector<Value>& inputs,
                         size_t outputs, const Attributes& attributes = {});

  // A 0 keeps that size of the input, and a -1 takes the rest.
  Value Reshape(const Value& x, const Shape& shape);
  Value Transpose(const Value& x, const Shape& order);
  Value Slice(const Value& x, int axis, int64_t begin, int64_t end);
  // Along the last axis.
  std::vector<Value> Split(const Value& x, const Shape& sizes);
  Value ToFloat(const Value& x);
  Value Zeros(const Shape& shape);
  // In the form that ONNX Runtime fuses.
  Value Gelu(const Value& x);

 private:
  Value NewName();
  Value Shared(Type type, const Shape& shape, std::string_view bytes);

  onnx::GraphProto& graph_;
  int64_t names_ = 0;
  std::map<std::string, Value> shared_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_ONNX_GRAPH_BUILDER_H_
