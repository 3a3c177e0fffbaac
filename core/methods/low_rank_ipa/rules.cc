#include "core/methods/common/low_rank_rules.h"

namespace rankfold {
namespace {

// That sampler needs each matrix's full gradient for a moment.
bool IsOptimal(const v1::MethodSpec& method) {
  return method.low_rank_ipa().sampler() == v1::SAMPLER_OPTIMAL;
}

class LowRankIpaMethodRules : public LowRankRules {
 public:
  LowRankIpaMethodRules() : LowRankRules(Traits()) {}

  void Resolve(const Preset& preset, v1::JobSpec& spec,
               SpecChecks& checks) const override {
    v1::LowRankIpaSpec& own = *spec.mutable_method()->mutable_low_rank_ipa();
    const bool pretrained = !spec.model().pretrained().empty();
    // Adam's steps in a subspace gain less, so from scratch they are longer.
    SET_DEFAULT(
        own, scale,
        pretrained || spec.optimizer().kind() == v1::OptimizerSpec::KIND_SGD
            ? 1
            : 4);
    SET_DEFAULT(own, train_rest, !pretrained);
    ResolveEstimator(own, UsualUpdateRank(preset, spec), spec, checks);
  }

  bool KeepsInputs(const v1::MethodSpec& method) const override {
    return IsOptimal(method);
  }

  UpdateCost CostOfUpdate(const v1::MethodSpec& method,
                          const BytesPerEntry& each,
                          const v1::LayerPlan& layer) const override {
    const auto [inputs, outputs, rank] = UpdateShape(layer);
    return {.state_bytes = inputs * outputs * (each.value + each.rest) +
                           rank * (4 * inputs + outputs * each.Trained()),
            .exchanged = layer.update_rank() * layer.columns(),
            .workspace = IsOptimal(method) ? 2 * layer.parameters() +
                                                 5 * layer.rows() * layer.rows()
                                           : 0,
            .per_token = layer.update_rank()};
  }

 private:
  Settings SettingsOf(const v1::MethodSpec& method) const override {
    const v1::LowRankIpaSpec& own = method.low_rank_ipa();
    return {own.rank(), own.layers(), own.train_rest(), /*inputs_only=*/true};
  }
};

}  // namespace

const MethodRules& LowRankIpaRules() {
  static const auto* const instance = new LowRankIpaMethodRules();
  return *instance;
}

}  // namespace rankfold
