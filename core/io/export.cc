#include "core/io/export.h"

#include "common/files.h"
#include "common/status.h"
#include "core/io/model_config.h"

namespace rankfold {

namespace {

TensorShapes ShapesOf(const NamedTensors& tensors) {
  TensorShapes shapes;
  for (const auto& [name, tensor] : tensors) {
    shapes[name] = tensor.sizes().vec();
  }
  return shapes;
}

}  // namespace

absl::Status WriteSafetensors(const NamedTensors& tensors,
                              const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const Descriptor file, Descriptor::Create(path));
  RETURN_IF_ERROR(file.Write(SafetensorsHeader(ShapesOf(tensors))));
  for (const auto& [name, tensor] : tensors) {
    const at::Tensor plain = tensor.to(at::kCPU, at::kFloat).contiguous();
    RETURN_IF_ERROR(file.Write(
        {static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()}));
  }
  return absl::OkStatus();
}

absl::Status ExportModel(const v1::Plan& plan, const LayerRanks& ranks,
                         const NamedTensors& tensors,
                         const internal::CorpusInfo& corpus,
                         const std::filesystem::path& directory) {
  if (ShapesOf(tensors) != ExportedTensors(plan, ranks)) {
    return absl::InternalError("the trained tensors do not match the plan");
  }
  RETURN_IF_ERROR(WriteSafetensors(tensors, directory / "model.safetensors"));
  for (const auto& [name, content] : corpus.files()) {
    RETURN_IF_ERROR(WriteFile(directory / name, content));
  }
  return WriteFile(directory / "config.json", ModelConfig(plan, ranks, corpus));
}

}  // namespace rankfold
