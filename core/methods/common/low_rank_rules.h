#ifndef RANKFOLD_CORE_METHODS_COMMON_LOW_RANK_RULES_H_
#define RANKFOLD_CORE_METHODS_COMMON_LOW_RANK_RULES_H_

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "core/methods/common/layer_patterns.h"
#include "core/methods/rules.h"

namespace rankfold {

// The rules that all methods with low-rank updates of dense matrices share.
class LowRankRules : public MethodRules {
 public:
  using MethodRules::MethodRules;

  absl::StatusOr<std::vector<v1::LayerPlan>> PlanLayers(
      const PlanSources& sources, const v1::JobSpec& spec) const override;
  bool TrainsRest(const v1::MethodSpec& method) const override {
    return SettingsOf(method).train_rest;
  }

 protected:
  struct Settings {
    int rank;
    const Patterns& layers;
    bool train_rest;
    // Whether the subspace lies among the inputs, whose number alone then
    // bounds the rank.
    bool inputs_only = false;
  };

  virtual Settings SettingsOf(const v1::MethodSpec& method) const = 0;
};

// Such as "method.lora.rank".
std::string MethodField(const v1::JobSpec& spec, std::string_view key);

int UsualUpdateRank(const Preset& preset, const v1::JobSpec& spec);

// In the next three, `own` is the method's part of `spec`.

void ResolveRank(auto& own, int usual, const v1::JobSpec& spec,
                 SpecChecks& checks) {
  SET_DEFAULT(own, rank, usual);
  checks.Whole(MethodField(spec, "rank"), own.rank(), 1, 65536);
}

// `scale` is the default of alpha over the rank.
void ResolveAdapter(auto& own, double scale, const Preset& preset,
                    const v1::JobSpec& spec, SpecChecks& checks) {
  ResolveRank(own, UsualUpdateRank(preset, spec), spec, checks);
  SET_DEFAULT(own, alpha, scale * std::max(own.rank(), 1));
  SET_DEFAULT(own, train_rest, spec.model().pretrained().empty());
  checks.Real(MethodField(spec, "alpha"), own.alpha(), kTiny, 1e9);
}

void ResolveEstimator(auto& own, int rank, const v1::JobSpec& spec,
                      SpecChecks& checks) {
  ResolveRank(own, rank, spec, checks);
  checks.Known(MethodField(spec, "sampler"),
               v1::Sampler_IsValid(own.sampler()));
  if (own.sampler() == 0) own.set_sampler(v1::SAMPLER_HAAR_STIEFEL);
  SET_DEFAULT(own, redraw_every_steps, 50);
  SET_DEFAULT(own, scale, 1);
  checks.Whole(MethodField(spec, "redraw_every_steps"),
               own.redraw_every_steps(), 1, kMaxSteps);
  checks.Real(MethodField(spec, "scale"), own.scale(), kTiny, 1e6);
}

// A layer's sizes, for CostOfUpdate.
struct UpdateShape {
  explicit UpdateShape(const v1::LayerPlan& layer)
      : inputs(static_cast<double>(layer.rows())),
        outputs(static_cast<double>(layer.columns())),
        rank(layer.update_rank()) {}

  double inputs, outputs, rank;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_COMMON_LOW_RANK_RULES_H_
