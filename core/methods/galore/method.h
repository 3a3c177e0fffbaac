#ifndef RANKFOLD_CORE_METHODS_GALORE_METHOD_H_
#define RANKFOLD_CORE_METHODS_GALORE_METHOD_H_

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>

#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// The leading left singular vectors of a matrix with no more rows than columns.
// Nothing larger than the matrix is formed.
at::Tensor LeadingVectors(const at::Tensor& wide, int64_t rank,
                          v1::GaloreSpec::Svd svd,
                          const at::Generator& generator);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_GALORE_METHOD_H_
