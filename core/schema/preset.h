#ifndef RANKFOLD_CORE_SCHEMA_PRESET_H_
#define RANKFOLD_CORE_SCHEMA_PRESET_H_

#include <string_view>
#include <vector>

namespace rankfold {

// A named model, with the training defaults that suit it.
struct Preset {
  std::string_view name;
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
  // Of low-rank updates, from scratch. 0 is a quarter of the width.
  int update_rank;
  double learning_rate;
  // Whether that rate also suits a pretrained model. It would wreck a
  // transformer.
  bool rate_suits_pretrained;
  double embedding_rate_scale;
  int batch_size;
  // Whether layers of the CoMERA paper's sizes get the paper's modes.
  bool paper_modes;
  // If positive, Muon at this rate is the default from scratch.
  double muon_rate;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_SCHEMA_PRESET_H_
