#ifndef RANKFOLD_COMMON_VARIANTS_H_
#define RANKFOLD_COMMON_VARIANTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// The keys of MethodSpec.
std::vector<std::string> MethodNames();

// `spec` under another way to train. A word is a method, a sampler, a
// precision, an optimizer, "fp8_moments" or "recompute". The method is `dense`
// unless one is named, and keeps its settings if it is the spec's own.
absl::StatusOr<v1::JobSpec> WithVariant(v1::JobSpec spec,
                                        const std::vector<std::string>& words);

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_VARIANTS_H_
