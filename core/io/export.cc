#include "core/io/export.h"

#include "common/files.h"
#include "common/status.h"
#include "core/io/model_config.h"

namespace rankfold {

absl::Status ExportModel(const v1::Plan& plan, const LayerRanks& ranks,
                         const NamedTensors& tensors,
                         const Vocabulary& vocabulary,
                         const std::filesystem::path& directory) {
  TensorShapes shapes;
  for (const auto& [name, tensor] : tensors) {
    shapes[name] = tensor.sizes().vec();
  }
  if (shapes != ExportedTensors(plan, ranks)) {
    return absl::InternalError("the trained tensors do not match the plan");
  }
  ASSIGN_OR_RETURN(const Descriptor file,
                   Descriptor::Create(directory / "model.safetensors"));
  RETURN_IF_ERROR(file.Write(SafetensorsHeader(shapes)));
  for (const auto& [name, tensor] : tensors) {
    const at::Tensor plain = tensor.to(at::kCPU, at::kFloat).contiguous();
    RETURN_IF_ERROR(file.Write(
        {static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()}));
  }
  RETURN_IF_ERROR(WriteFile(directory / "config.json",
                            ModelConfig(plan, ranks, vocabulary)));
  RETURN_IF_ERROR(
      WriteFile(directory / "vocab.txt", FormatVocabulary(vocabulary)));
  return WriteFile(directory / "tokenizer_config.json",
                   TokenizerConfig(plan.spec().data()));
}

}  // namespace rankfold
