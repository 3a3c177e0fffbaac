#include "core/onnx/export.h"

#include <climits>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/version.h"
#include "core/onnx/bodies.h"
#include "core/onnx/settings_files.h"
#include "core/plan/planned_model.h"

namespace rankfold {
namespace {

// `Bits` is as wide as a number, and `exponent` masks its exponent.
template <typename Bits>
bool AllFinite(std::string_view bytes, Bits exponent) {
  for (Bits number = 0; !bytes.empty(); bytes.remove_prefix(sizeof(Bits))) {
    bytes.copy(reinterpret_cast<char*>(&number), sizeof(Bits));
    if ((number & exponent) == exponent) return false;
  }
  return true;
}

bool AllFinite(const StoredTensor& tensor) {
  constexpr uint16_t kBfloatExponent = 0x7F80;
  switch (tensor.type) {
    case StoredTensor::Type::kFloat64:
      return AllFinite(tensor.bytes, uint64_t{0x7FF} << 52);
    case StoredTensor::Type::kFloat32:
      return AllFinite(tensor.bytes, uint32_t{0xFF} << 23);
    case StoredTensor::Type::kFloat16:
      return AllFinite(tensor.bytes, uint16_t{0x7C00});
    case StoredTensor::Type::kBfloat16:
      return AllFinite(tensor.bytes, kBfloatExponent);
    default:
      return AllFinite(tensor.scales, kBfloatExponent);
  }
}

absl::Status CheckWeights(const Pretrained& model, const ModelGraph& graph,
                          const v1::Plan& plan) {
  // A Protocol Buffer has at most 2 GiB.
  constexpr size_t kMostBytes = INT_MAX - (16 << 20);
  size_t bytes = 0;
  for (const auto& [name, shape] :
       ExportedTensors(graph, plan, InitialRanks(plan))) {
    const StoredTensor& tensor = *model.Find(name);
    bytes += tensor.bytes.size() + tensor.scales.size();
    if (bytes > kMostBytes) {
      return model.Fault(
          "is larger than the 2 GiB of one ONNX file; shrink it first");
    }
    const auto change = model.ChangeOf(name);
    if (AllFinite(tensor) &&
        (!change || (AllFinite(change->up) && AllFinite(change->down)))) {
      continue;
    }
    return Error(absl::StatusCode::kOutOfRange, "NON_FINITE_OUTPUT",
                 absl::StrCat(name,
                              " is not finite; the model is damaged or has "
                              "diverged, so train it again"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ExportOnnx(const Pretrained& model, const v1::Plan& plan,
                        const internal::CorpusInfo& corpus,
                        const std::filesystem::path& directory) {
  const ModelGraph graph = GraphOf(plan);
  RETURN_IF_ERROR(CheckWeights(model, graph, plan));
  onnx::ModelProto file;
  // The oldest that has the operator set, so that old runtimes load the file.
  file.set_ir_version(onnx::IR_VERSION_2021_7_30);
  file.add_opset_import()->set_version(GraphBuilder::kOpset);
  file.set_producer_name("rankfold");
  file.set_producer_version(kVersion);
  file.mutable_graph()->set_name("model");
  GraphBuilder builder(*file.mutable_graph());
  const v1::OutputSpec& output = plan.spec().output();
  StoredLayers layers(
      model, graph, !output.has_integer_products() || output.integer_products(),
      builder);
  if (graph.transformer() != nullptr) {
    AddEncoder(graph, corpus.mask_id(), layers, builder);
  } else {
    AddInteractions(graph, layers, builder);
  }
  const std::filesystem::path path = directory / kOnnxFile;
  ASSIGN_OR_RETURN(const Descriptor written, Descriptor::Create(path));
  if (!file.SerializeToFileDescriptor(written.number())) {
    return FileError("write", path);
  }
  std::vector<std::string> inputs;
  for (const auto& input : file.graph().input()) inputs.push_back(input.name());
  return WriteSettingsFiles(plan, corpus, inputs, directory);
}

}  // namespace rankfold
