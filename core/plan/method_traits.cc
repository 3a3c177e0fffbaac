#include "core/plan/method_traits.h"

#include <algorithm>

#include "core/plan/layout.h"

namespace rankfold {

std::optional<LowRankSettings> LowRankOf(const v1::MethodSpec& method) {
  const auto of = [](const auto& own, bool train_rest) {
    return LowRankSettings{own.rank(), own.layers(), train_rest};
  };
  switch (method.kind_case()) {
    case v1::MethodSpec::kLowRankIpa:
      return of(method.low_rank_ipa(), method.low_rank_ipa().train_rest());
    case v1::MethodSpec::kLowRankLr:
      return of(method.low_rank_lr(), false);
    case v1::MethodSpec::kGalore:
      return of(method.galore(), true);
    case v1::MethodSpec::kLte:
      return of(method.lte(), method.lte().train_rest());
    case v1::MethodSpec::kLora:
      return of(method.lora(), method.lora().train_rest());
    default:
      return std::nullopt;
  }
}

bool IsFrozen(const v1::Plan& plan, const std::string& name) {
  const v1::JobSpec& spec = plan.spec();
  const std::optional<LowRankSettings> settings = LowRankOf(spec.method());
  if (!settings || settings->train_rest) return false;
  if (spec.method().has_low_rank_lr()) return true;
  return std::ranges::count(plan.new_tensors(), name) == 0 &&
         !(spec.task() == v1::TASK_TEXT_CLASSIFICATION && IsHeadTensor(name));
}

}  // namespace rankfold
