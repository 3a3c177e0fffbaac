#include "core/methods/common/low_rank_rules.h"

namespace rankfold {
namespace {

class LoraMethodRules : public LowRankRules {
 public:
  LoraMethodRules() : LowRankRules(Traits()) {}

  void Resolve(const Preset& preset, v1::JobSpec& spec,
               SpecChecks& checks) const override {
    ResolveAdapter(*spec.mutable_method()->mutable_lora(), 1, preset, spec,
                   checks);
  }

  bool MayStoreAdapter(const v1::MethodSpec& method) const override {
    return !method.lora().merge() && !method.lora().train_rest();
  }

  UpdateCost CostOfUpdate(const v1::MethodSpec& method,
                          const BytesPerEntry& each,
                          const v1::LayerPlan& layer) const override {
    const auto [inputs, outputs, rank] = UpdateShape(layer);
    return {.state_bytes = inputs * outputs * each.value +
                           rank * (inputs + outputs) * each.Trained(),
            .exchanged = layer.update_rank() * (layer.rows() + layer.columns()),
            .per_token = layer.update_rank()};
  }

 private:
  Settings SettingsOf(const v1::MethodSpec& method) const override {
    return {method.lora().rank(), method.lora().layers(),
            method.lora().train_rest()};
  }
};

}  // namespace

const MethodRules& LoraRules() {
  static const auto* const instance = new LoraMethodRules();
  return *instance;
}

}  // namespace rankfold
