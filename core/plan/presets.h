#ifndef RANKFOLD_CORE_PLAN_PRESETS_H_
#define RANKFOLD_CORE_PLAN_PRESETS_H_

#include <string>
#include <string_view>
#include <vector>

namespace rankfold {

struct Preset {
  std::string_view name;
  int blocks;
  int width;
  int heads;
  int feed_forward;
  // At least this many; more if `data.max_length` needs them.
  int positions;
  int linear_rank;
  int embedding_rank;
  double learning_rate;
  // Whether layers of the CoMERA paper's sizes get the paper's modes.
  bool paper_modes;
};

// The empty name gives the default. Returns null for an unknown one.
const Preset* FindPreset(std::string_view name);

std::vector<std::string> PresetNames();

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_PRESETS_H_
