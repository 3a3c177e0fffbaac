#include "core/plan/presets.h"

#include <array>

namespace rankfold {
namespace {

constexpr std::array kPresets = {
    Preset{.name = "encoder-small",
           .blocks = 2,
           .width = 256,
           .heads = 4,
           .feed_forward = 1024,
           .positions = 0,
           .linear_rank = 24,
           .embedding_rank = 24,
           .learning_rate = 5e-4,
           .paper_modes = false},
    Preset{.name = "encoder-6",
           .blocks = 6,
           .width = 768,
           .heads = 12,
           .feed_forward = 3072,
           .positions = 512,
           .linear_rank = 30,
           .embedding_rank = 32,
           .learning_rate = 1e-4,
           .paper_modes = true},
};

}  // namespace

const Preset* FindPreset(std::string_view name) {
  for (const Preset& preset : kPresets) {
    if (name.empty() || name == preset.name) return &preset;
  }
  return nullptr;
}

std::vector<std::string> PresetNames() {
  std::vector<std::string> names;
  names.reserve(kPresets.size());
  for (const Preset& preset : kPresets) names.emplace_back(preset.name);
  return names;
}

}  // namespace rankfold
