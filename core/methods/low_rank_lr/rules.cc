#include "common/errors.h"
#include "common/job_states.h"
#include "core/methods/common/low_rank_rules.h"

namespace rankfold {
namespace {

class LowRankLrMethodRules : public LowRankRules {
 public:
  LowRankLrMethodRules() : LowRankRules({.forward_only = true}) {}

  void Resolve(const Preset& preset, v1::JobSpec& spec,
               SpecChecks& checks) const override {
    v1::LowRankLrSpec& own = *spec.mutable_method()->mutable_low_rank_lr();
    ResolveEstimator(own, 4, spec, checks);
    SET_DEFAULT(own, sigma, 1e-3);
    checks.Real("method.low_rank_lr.sigma", own.sigma(), 1e-8, 1);
    checks.RefuseIf(
        own.sampler() == v1::SAMPLER_OPTIMAL, "method.low_rank_lr.sampler",
        "optimal needs a gradient, which forward passes do not give; choose "
        "haar_stiefel, or use low_rank_ipa");
    v1::OptimizerSpec& optimizer = *spec.mutable_optimizer();
    if (optimizer.kind() == 0) optimizer.set_kind(v1::OptimizerSpec::KIND_SGD);
    SET_DEFAULT(optimizer, learning_rate,
                optimizer.kind() == v1::OptimizerSpec::KIND_SGD ? 1e-6 : 1e-5);
    SET_DEFAULT(optimizer, max_gradient_norm, 0);
  }

  void Check(const v1::JobSpec& spec, SpecChecks& checks) const override {
    checks.RefuseIf(
        IsNarrow(spec.precision()), "precision",
        "low_rank_lr makes changes too small for BF16, and weights with a "
        "second part would save nothing; use fp32");
    checks.Unused("training.recompute", spec.training().recompute(),
                  "with low_rank_lr, which keeps no activations");
  }

  absl::Status CheckUseful(const v1::Plan& plan) const override {
    if (plan.spec().model().pretrained().empty() ||
        !plan.new_tensors().empty()) {
      return FieldError(
          "method",
          "low_rank_lr learns next to nothing from random weights or through a "
          "new head; set model.pretrained, and for a classifier data.prompt, "
          "or use low_rank_ipa");
    }
    return absl::OkStatus();
  }

  UpdateCost CostOfUpdate(const v1::MethodSpec& method,
                          const BytesPerEntry& each,
                          const v1::LayerPlan& layer) const override {
    const auto [inputs, outputs, rank] = UpdateShape(layer);
    return {.state_bytes =
                inputs * outputs * (each.value + each.rest) +
                rank * (4 * inputs + outputs * (each.Trained() - each.value)),
            .per_token = layer.update_rank()};
  }

 private:
  Settings SettingsOf(const v1::MethodSpec& method) const override {
    const v1::LowRankLrSpec& own = method.low_rank_lr();
    return {own.rank(), own.layers(), /*train_rest=*/false,
            /*inputs_only=*/true};
  }
};

}  // namespace

const MethodRules& LowRankLrRules() {
  static const auto* const instance = new LowRankLrMethodRules();
  return *instance;
}

}  // namespace rankfold
