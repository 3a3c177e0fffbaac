#include <numeric>

#include "common/job_states.h"
#include "core/methods/common/low_rank_rules.h"

namespace rankfold {
namespace {

class LteMethodRules : public LowRankRules {
 public:
  // A merge copies values and up to three moments, and then joins the copies.
  LteMethodRules() : LowRankRules({.exchange_copies = 8}) {}

  void Resolve(const Preset& preset, v1::JobSpec& spec,
               SpecChecks& checks) const override {
    v1::LteSpec& own = *spec.mutable_method()->mutable_lte();
    ResolveAdapter(own, 2, preset, spec, checks);
    const int batch_size = std::max(spec.training().batch_size(), 1);
    const int usual = std::gcd(batch_size, 4);
    SET_DEFAULT(own, heads,
                usual % ReplicasOf(spec) == 0 ? usual : ReplicasOf(spec));
    SET_DEFAULT(own, merge_every_steps, 10);
    checks.Whole("method.lte.heads", own.heads(), 1, kMaxMicroBatches);
    checks.Divides("method.lte.heads", own.heads(), "training.batch_size",
                   batch_size);
    checks.Whole("method.lte.merge_every_steps", own.merge_every_steps(), 1,
                 kMaxSteps);
  }

  void Check(const v1::JobSpec& spec, SpecChecks& checks) const override {
    checks.Divides(
        "training.micro_batch_size", spec.training().micro_batch_size(),
        "a head's share of the batch",
        std::max(1, spec.training().batch_size() / *Heads(spec.method())));
  }

  void CheckReplicas(const v1::JobSpec& spec,
                     SpecChecks& checks) const override {
    checks.Divides("resources.replicas", ReplicasOf(spec), "method.lte.heads",
                   spec.method().lte().heads());
    checks.RefuseIf(
        spec.optimizer().fp8_moments(), "resources.replicas",
        "lte's replicas exchange moments, which optimizer.fp8_moments "
        "stores in groups; remove one of them");
  }

  std::optional<int> Heads(const v1::MethodSpec& method) const override {
    return std::max(method.lte().heads(), 1);
  }

  // Each head also keeps its factors as they were at the last merge.
  UpdateCost CostOfUpdate(const v1::MethodSpec& method,
                          const BytesPerEntry& each,
                          const v1::LayerPlan& layer) const override {
    const auto [inputs, outputs, rank] = UpdateShape(layer);
    const int heads = method.lte().heads();
    return {.state_bytes = inputs * outputs * (each.value + each.rest) +
                           rank * (inputs + outputs) *
                               (heads * (each.Trained() + each.value)),
            .exchanged =
                layer.update_rank() * (layer.rows() + layer.columns()) * heads,
            .per_token = int64_t{2} * layer.update_rank()};
  }

 private:
  Settings SettingsOf(const v1::MethodSpec& method) const override {
    return {method.lte().rank(), method.lte().layers(),
            method.lte().train_rest()};
  }
};

}  // namespace

const MethodRules& LteRules() {
  static const auto* const instance = new LteMethodRules();
  return *instance;
}

}  // namespace rankfold
