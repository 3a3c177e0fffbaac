#ifndef RANKFOLD_CORE_PLAN_MEMORY_ESTIMATE_H_
#define RANKFOLD_CORE_PLAN_MEMORY_ESTIMATE_H_

#include <cstdint>

#include "core/pretrained/pretrained.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// An estimate of a worker's peak memory that errs on the high side. Needs
// the plan's spec, data, layers and size. `pretrained` may be null.
int64_t EstimateMemory(const v1::Plan& plan, const Pretrained* pretrained);

// The peak of a whole job, given that of the phases which train its student.
int64_t WithTeacher(const v1::Plan& plan, int64_t student_bytes);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_MEMORY_ESTIMATE_H_
