#include "core/methods/registry.h"

#include <algorithm>
#include <vector>

#include "common/job_states.h"

namespace rankfold {
namespace {

struct Entry {
  v1::MethodSpec::KindCase key;
  const MethodRules& rules;
};

}  // namespace

const MethodRules& RulesOf(const v1::JobSpec& spec) {
  static const auto* const all = new std::vector<Entry>{
#define RANKFOLD_METHOD(key, Name) {v1::MethodSpec::key, Name##Rules()},
#include "core/methods/methods.inc"
#undef RANKFOLD_METHOD
  };
  const auto found =
      std::ranges::find(*all, spec.method().kind_case(), &Entry::key);
  return found == all->end() ? all->front().rules : found->rules;
}

void ChooseStorage(bool factorised, v1::MethodSpec& method) {
  if (factorised) {
    method.mutable_comera()->Clear();
  } else {
    method.mutable_dense();
  }
}

bool UpdatesInBackward(const v1::JobSpec& spec) {
  return spec.optimizer().kind() == v1::OptimizerSpec::KIND_ADALOMO ||
         RulesOf(spec).UpdatesInBackward(spec.method());
}

int MicroBatchesPerHead(const v1::JobSpec& spec) {
  const int share = spec.training().batch_size() / HeadsOf(spec).value_or(1);
  return (share - 1) / spec.training().micro_batch_size() + 1;
}

int LargestMicroBatch(const v1::JobSpec& spec) {
  return (spec.training().batch_size() - 1) /
             HeadsOf(spec).value_or(ReplicasOf(spec)) +
         1;
}

}  // namespace rankfold
