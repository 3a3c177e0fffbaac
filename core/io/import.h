#ifndef RANKFOLD_CORE_IO_IMPORT_H_
#define RANKFOLD_CORE_IO_IMPORT_H_

#include "core/layers/parameters.h"
#include "core/pretrained/pretrained.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

// Gives the parameters a pretrained model's values, in the plan's formats. The
// plan has been through MatchPretrained.
absl::StatusOr<v1::WarmStart> ImportModel(const Pretrained& model,
                                          const v1::Plan& plan,
                                          const Parameters& parameters);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_IO_IMPORT_H_
