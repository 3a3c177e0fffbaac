#include "core/io/peft_export.h"

#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/files.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "core/io/export.h"
#include "core/io/rounding.h"
#include "core/plan/planned_model.h"

namespace rankfold {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";

Json PeftTaskOf(HeadKind head) {
  if (head == HeadKind::kSequence) return "SEQ_CLS";
  if (head == HeadKind::kToken) return "TOKEN_CLS";
  return head == HeadKind::kCausalLm ? Json("CAUSAL_LM") : Json();
}

// PEFT itself saves all of a module of this name, and cannot nest them.
std::string ModuleOf(const std::string& tensor) {
  return tensor.starts_with("classifier.")
             ? "classifier"
             : tensor.substr(0, tensor.rfind('.'));
}

}  // namespace

absl::Status ExportPeft(const Pretrained& adapter, const v1::Plan& plan,
                        const internal::CorpusInfo& corpus,
                        const std::filesystem::path& directory) {
  const ModelGraph graph = GraphOf(plan);
  NamedTensors tensors;
  std::set<std::string> changed;
  std::set<std::string> whole;
  int64_t rank = 1;
  for (const auto& [name, shape] : ExportedTensors(graph, plan, {})) {
    if (std::ranges::count(adapter.adapter_tensors(), name) > 0) {
      if (graph.head.tied_bias == name) {
        return adapter.Fault(
            "has trained a head that is tied to the embedding, which PEFT "
            "cannot hold; use `--format hf`");
      }
      whole.insert(ModuleOf(name));
      tensors[absl::StrCat(kPeftPrefix, name)] =
          ReadTensor(*adapter.Find(name));
    } else if (const auto change = adapter.ChangeOf(name)) {
      changed.emplace(absl::StripSuffix(name, ".weight"));
      rank = std::max(rank, change->down.shape[0]);
    }
  }
  // A narrow matrix has a lower rank, and zeros give all the same.
  for (const std::string& layer : changed) {
    const auto [up, down] = adapter.ChangeOf(layer + ".weight").value();
    const int64_t lacking = rank - down.shape[0];
    tensors[absl::StrCat(kPeftPrefix, layer, kAdapterUp)] =
        at::constant_pad_nd(ReadTensor(up), {0, lacking});
    tensors[absl::StrCat(kPeftPrefix, layer, kAdapterDown)] =
        at::constant_pad_nd(ReadTensor(down), {0, 0, 0, lacking});
  }
  const v1::ModelSource base =
      adapter.config().base.value_or(v1::ModelSource());
  const Json config = {
      {"peft_type", "LORA"},
      {"task_type", PeftTaskOf(HeadOf(plan).kind)},
      {"base_model_name_or_path", base.name()},
      {"revision", base.revision().empty() ? Json() : Json(base.revision())},
      {"r", rank},
      // The scale is in B already.
      {"lora_alpha", rank},
      {"lora_dropout", 0.0},
      {"fan_in_fan_out", !graph.TransposedWeights().empty()},
      {"target_modules", changed},
      {"modules_to_save", whole.empty() ? Json() : Json(whole)},
      {"inference_mode", true}};
  RETURN_IF_ERROR(WriteSafetensors(tensors, directory / kPeftWeightsFile));
  RETURN_IF_ERROR(WritePreprocessing(plan, corpus, directory));
  return WriteFile(directory / kAdapterFile, config.dump(2) + "\n");
}

}  // namespace rankfold
