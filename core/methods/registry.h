#ifndef RANKFOLD_CORE_METHODS_REGISTRY_H_
#define RANKFOLD_CORE_METHODS_REGISTRY_H_

#include <optional>

#include "core/methods/rules.h"

namespace rankfold {

// Those of the default method, if the spec names none.
const MethodRules& RulesOf(const v1::JobSpec& spec);

// For a job that does not train: chooses the method that holds a model's
// matrices as tensor trains, or in full.
void ChooseStorage(bool factorised, v1::MethodSpec& method);

inline std::optional<int> HeadsOf(const v1::JobSpec& spec) {
  return RulesOf(spec).Heads(spec.method());
}

// Whether each gradient is applied and freed as soon as it is complete.
bool UpdatesInBackward(const v1::JobSpec& spec);

// The micro-batches in one head's share of a batch, or in all of it.
int MicroBatchesPerHead(const v1::JobSpec& spec);

// The share of a batch that a head gets, or else a replica.
int LargestMicroBatch(const v1::JobSpec& spec);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_REGISTRY_H_
