#include "core/plan/changed_defaults.h"

#include <set>
#include <string>

#include "common/json.h"
#include "common/status.h"
#include "core/data/split.h"
#include "core/plan/data_defaults.h"
#include "core/plan/run_length.h"

namespace rankfold {
namespace {

// It has no layers, and a plan's spec as far as that does not follow from them.
absl::StatusOr<v1::Plan> PlanFromScratch(v1::JobSpec spec,
                                         const ServerDefaults& server,
                                         const v1::DataSummary& data) {
  // These need a pretrained model.
  spec.clear_model();
  spec.clear_distillation();
  spec.clear_output();
  spec.mutable_data()->clear_prompt();
  spec.mutable_data()->clear_label_words();
  spec.mutable_optimizer()->clear_head_learning_rate();
  if (spec.method().has_comera()) {
    spec.mutable_method()->mutable_comera()->clear_calibration_tokens();
  }
  v1::Plan plan;
  *plan.mutable_data() = data;
  plan.mutable_data()->set_train_rows(data.train_rows() -
                                      data.unlabelled_rows());
  ASSIGN_OR_RETURN(const v1::JobSpec plain, ResolveSpec(spec, server));
  if (plan.data().train_rows() >= kLeastRowsToStopEarly) {
    plan.mutable_data()->set_selection_rows(plan.data().train_rows() / 10);
  }
  ASSIGN_OR_RETURN(
      *plan.mutable_spec(),
      ResolveSpec(WithDataDefaults(spec, plain, plan.data()), server));
  RETURN_IF_ERROR(PlanSteps(plan));
  return plan;
}

// The model's sizes and the data's columns are facts, and not defaults.
bool IsChoice(const std::string& key) {
  return key.starts_with("optimizer.") || key.starts_with("training.") ||
         key.starts_with("method.") || key == "model.dropout" ||
         key == "model.pooling" || key == "data.max_length";
}

}  // namespace

void AddChangedDefaults(const v1::JobSpec& written,
                        const ServerDefaults& server, v1::Plan& plan) {
  const absl::StatusOr<v1::Plan> scratch =
      PlanFromScratch(written, server, plan.data());
  if (!scratch.ok()) return;
  const auto given = FlatSettings(written);
  auto own = FlatSettings(plan.spec());
  auto other = FlatSettings(scratch->spec());
  std::set<std::string> keys;
  for (const auto* settings : {&own, &other}) {
    for (const auto& [key, value] : *settings) keys.insert(key);
  }
  for (const std::string& key : keys) {
    if (!IsChoice(key) || given.contains(key) || own[key] == other[key]) {
      continue;
    }
    v1::ChangedDefault& changed = *plan.add_changed_defaults();
    changed.set_key(key);
    changed.set_value(own[key]);
    changed.set_from_scratch(other[key]);
  }
}

}  // namespace rankfold
