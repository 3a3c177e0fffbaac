#ifndef RANKFOLD_CORE_METHODS_GALORE_H_
#define RANKFOLD_CORE_METHODS_GALORE_H_

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

#include "core/methods/method.h"

namespace rankfold {

// `galore` (arXiv 2403.03507): weights and gradients are dense, and the moments
// lie along each gradient's leading singular vectors.
std::unique_ptr<Method> MakeGalore(const v1::Plan& plan,
                                   Parameters& parameters);

// The leading left singular vectors of a matrix with no more rows than columns.
// Nothing larger than the matrix is formed.
at::Tensor LeadingVectors(const at::Tensor& wide, int64_t rank,
                          v1::GaloreSpec::Svd svd,
                          const at::Generator& generator);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_GALORE_H_
