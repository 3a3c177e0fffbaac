#ifndef RANKFOLD_CORE_PLAN_OPTIMIZER_SPEC_H_
#define RANKFOLD_CORE_PLAN_OPTIMIZER_SPEC_H_

#include "core/schema/preset.h"
#include "core/schema/spec_checks.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// At a pretrained body's own rate, a new output layer takes epochs to catch up.
inline constexpr double kUsualHeadRate = 2e-3;

// Fills in and checks the optimizer, the precision and the ways to save
// activations. The method's own keys are resolved already.
void ResolveOptimizer(const Preset& preset, v1::JobSpec& spec,
                      SpecChecks& checks);

// Makes Muon the update rule where it is the default. Call before the method
// resolves its keys.
void PreferMuon(const Preset& preset, v1::JobSpec& spec);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_OPTIMIZER_SPEC_H_
