#ifndef RANKFOLD_CORE_PLAN_PRESETS_H_
#define RANKFOLD_CORE_PLAN_PRESETS_H_

#include <string>
#include <string_view>
#include <vector>

#include "rankfold/v1/spec.pb.h"

namespace rankfold {

struct Preset {
  std::string_view name;
  v1::ModelSpec::Architecture architecture;
  int blocks;
  int width;
  int heads;
  int feed_forward;
  // At least this many; more if `data.max_length` needs them.
  int positions;
  double dropout;
  std::vector<int> bottom_layers;
  std::vector<int> top_layers;
  int linear_rank;
  int embedding_rank;
  double learning_rate;
  double embedding_rate_scale;
  int batch_size;
  // Whether layers of the CoMERA paper's sizes get the paper's modes.
  bool paper_modes;
};

// Returns null for an unknown name.
const Preset* FindPreset(std::string_view name);

// The task's smallest. A pretrained model takes its other defaults from it too.
const Preset& DefaultPreset(v1::Task task);

std::vector<std::string> PresetNames(v1::Task task);

bool Serves(v1::ModelSpec::Architecture architecture, v1::Task task);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_PRESETS_H_
