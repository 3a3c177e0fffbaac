#ifndef RANKFOLD_CORE_PLAN_STORED_CONFIG_H_
#define RANKFOLD_CORE_PLAN_STORED_CONFIG_H_

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

inline constexpr int kModelFormatVersion = 1;

// What a model's config.json says, whether transformers or Rankfold wrote it.
struct StoredConfig {
  // The sizes, and the task and data settings if they are known.
  v1::JobSpec spec;
  int vocabulary_size = 0;
  // Empty unless it is a classifier.
  std::vector<std::string> labels;
  std::optional<int> pad_id, begin_id, end_id;
  std::map<std::string, v1::LayerPlan> tensorised;
};

// A setting that Rankfold's models lack is refused by its key.
absl::StatusOr<StoredConfig> ReadStoredConfig(std::string_view name,
                                              std::string_view text);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_STORED_CONFIG_H_
