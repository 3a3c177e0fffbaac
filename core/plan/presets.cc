#include "core/plan/presets.h"

#include <algorithm>

namespace rankfold {
namespace {

using v1::ModelSpec;

// But for the first, these are the sizes of the GaLore paper.
Preset Llama(std::string_view name, int blocks, int width, int heads,
             int feed_forward, int rank, double learning_rate) {
  return {.name = name,
          .architecture = ModelSpec::ARCHITECTURE_LLAMA,
          .blocks = blocks,
          .width = width,
          .heads = heads,
          .feed_forward = feed_forward,
          .linear_rank = rank,
          .embedding_rank = rank,
          .learning_rate = learning_rate,
          .embedding_rate_scale = 3,
          .batch_size = 16};
}

// Each task's smallest comes first.
const std::vector<Preset>& Presets() {
  static const auto* const presets =
      new std::vector<Preset>{{.name = "encoder-small",
                               .architecture = ModelSpec::ARCHITECTURE_BERT,
                               .blocks = 2,
                               .width = 256,
                               .heads = 4,
                               .feed_forward = 1024,
                               .dropout = 0.1,
                               .linear_rank = 24,
                               .embedding_rank = 24,
                               .learning_rate = 5e-4,
                               .embedding_rate_scale = 20,
                               .batch_size = 64},
                              {.name = "encoder-6",
                               .architecture = ModelSpec::ARCHITECTURE_BERT,
                               .blocks = 6,
                               .width = 768,
                               .heads = 12,
                               .feed_forward = 3072,
                               .positions = 512,
                               .dropout = 0.1,
                               .linear_rank = 30,
                               .embedding_rank = 32,
                               .learning_rate = 1e-4,
                               .embedding_rate_scale = 20,
                               .batch_size = 64,
                               .paper_modes = true},
                              {.name = "codebert-large",
                               .architecture = ModelSpec::ARCHITECTURE_ROBERTA,
                               .blocks = 24,
                               .width = 1024,
                               .heads = 16,
                               .feed_forward = 4096,
                               .positions = 514,
                               .dropout = 0.1,
                               .linear_rank = 96,
                               .embedding_rank = 96,
                               .learning_rate = 1e-4,
                               .embedding_rate_scale = 20,
                               .batch_size = 32,
                               .paper_modes = true},
                              Llama("llama-tiny", 4, 128, 4, 344, 28, 1e-3),
                              Llama("llama-20m", 4, 256, 4, 688, 48, 1e-3),
                              Llama("llama-60m", 8, 512, 8, 1376, 64, 1e-3),
                              Llama("llama-100m", 12, 640, 10, 1708, 64, 1e-3),
                              {.name = "dlrm-small",
                               .architecture = ModelSpec::ARCHITECTURE_DLRM,
                               .width = 16,
                               .bottom_layers = {64},
                               .top_layers = {256, 128},
                               .linear_rank = 16,
                               .embedding_rank = 8,
                               .learning_rate = 1e-3,
                               .embedding_rate_scale = 1,
                               .batch_size = 128},
                              {.name = "dlrm-large",
                               .architecture = ModelSpec::ARCHITECTURE_DLRM,
                               .width = 128,
                               .bottom_layers = {512, 256},
                               .top_layers = {512, 256},
                               .linear_rank = 32,
                               .embedding_rank = 32,
                               .learning_rate = 1e-3,
                               .embedding_rate_scale = 1,
                               .batch_size = 10000}};
  return *presets;
}

}  // namespace

bool Serves(ModelSpec::Architecture architecture, v1::Task task) {
  switch (task) {
    case v1::TASK_CAUSAL_LM:
      return architecture == ModelSpec::ARCHITECTURE_LLAMA;
    case v1::TASK_CLICK_PREDICTION:
      return architecture == ModelSpec::ARCHITECTURE_DLRM;
    default:
      return architecture == ModelSpec::ARCHITECTURE_BERT ||
             architecture == ModelSpec::ARCHITECTURE_ROBERTA;
  }
}

const Preset* FindPreset(std::string_view name) {
  const auto found = std::ranges::find(Presets(), name, &Preset::name);
  return found == Presets().end() ? nullptr : &*found;
}

const Preset& DefaultPreset(v1::Task task) {
  return *FindPreset(PresetNames(task).front());
}

std::vector<std::string> PresetNames(v1::Task task) {
  std::vector<std::string> names;
  for (const Preset& preset : Presets()) {
    if (Serves(preset.architecture, task)) names.emplace_back(preset.name);
  }
  return names;
}

}  // namespace rankfold
