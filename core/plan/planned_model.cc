#include "core/plan/planned_model.h"

#include <algorithm>

#include "core/families/registry.h"
#include "core/methods/registry.h"
#include "core/tasks/registry.h"

namespace rankfold {

HeadSpec HeadOf(const v1::Plan& plan) {
  return TaskOf(plan.spec().task()).Head(plan.spec().data(), plan.data());
}

ModelGraph GraphOf(const v1::Plan& plan) {
  return FamilyOf(plan.spec().model()).Graph(plan, HeadOf(plan));
}

bool IsFrozen(const ModelGraph& graph, const v1::Plan& plan,
              const std::string& name) {
  const v1::JobSpec& spec = plan.spec();
  const MethodRules& rules = RulesOf(spec);
  if (rules.TrainsRest(spec.method())) return false;
  if (rules.traits().forward_only) return true;
  return std::ranges::count(plan.new_tensors(), name) == 0 &&
         !(TaskOf(spec.task()).traits().trains_head &&
           graph.IsHeadTensor(name));
}

}  // namespace rankfold
