#include "core/methods/common/low_rank_rules.h"

namespace rankfold {
namespace {

class GaloreMethodRules : public LowRankRules {
 public:
  GaloreMethodRules() : LowRankRules({.fine_tuning_rate = 5e-5}) {}

  void Resolve(const Preset& preset, v1::JobSpec& spec,
               SpecChecks& checks) const override {
    v1::GaloreSpec& own = *spec.mutable_method()->mutable_galore();
    ResolveRank(own, UsualUpdateRank(preset, spec), spec, checks);
    checks.Known("method.galore.svd", v1::GaloreSpec::Svd_IsValid(own.svd()));
    if (own.svd() == 0) own.set_svd(v1::GaloreSpec::SVD_THIN);
    SET_DEFAULT(own, refresh_every_steps, 200);
    SET_DEFAULT(own, scale, 2);
    SET_DEFAULT(own, update_in_backward, false);
    checks.Whole("method.galore.refresh_every_steps", own.refresh_every_steps(),
                 1, kMaxSteps);
    checks.Real("method.galore.scale", own.scale(), kTiny, 1e6);
  }

  bool UpdatesInBackward(const v1::MethodSpec& method) const override {
    return method.galore().update_in_backward();
  }

  UpdateCost CostOfUpdate(const v1::MethodSpec& method,
                          const BytesPerEntry& each,
                          const v1::LayerPlan& layer) const override {
    const auto [inputs, outputs, rank] = UpdateShape(layer);
    const double gradient = UpdatesInBackward(method) ? 0 : each.value;
    const int64_t entries = layer.parameters();
    const int64_t side = std::min(layer.rows(), layer.columns());
    return {
        .state_bytes = inputs * outputs * (each.value + each.rest + gradient) +
                       rank * (4 * std::min(inputs, outputs) +
                               each.moments * std::max(inputs, outputs)),
        .exchanged = entries,
        .workspace = method.galore().svd() == v1::GaloreSpec::SVD_THIN
                         ? 4 * entries + 6 * side * side
                         : 3 * entries};
  }

 private:
  Settings SettingsOf(const v1::MethodSpec& method) const override {
    return {method.galore().rank(), method.galore().layers(),
            /*train_rest=*/true};
  }
};

}  // namespace

const MethodRules& GaloreRules() {
  static const auto* const instance = new GaloreMethodRules();
  return *instance;
}

}  // namespace rankfold
