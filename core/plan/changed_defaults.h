#ifndef RANKFOLD_CORE_PLAN_CHANGED_DEFAULTS_H_
#define RANKFOLD_CORE_PLAN_CHANGED_DEFAULTS_H_

#include "core/plan/spec.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// Lists the settings that `written` leaves out, and that would differ without
// its pretrained model.
void AddChangedDefaults(const v1::JobSpec& written,
                        const ServerDefaults& server, v1::Plan& plan);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_CHANGED_DEFAULTS_H_
