#ifndef RANKFOLD_CORE_INFER_CALIBRATION_H_
#define RANKFOLD_CORE_INFER_CALIBRATION_H_

#include <ATen/core/Tensor.h>

#include <functional>

#include "absl/status/statusor.h"
#include "core/data/corpus.h"
#include "core/io/import.h"
#include "core/pretrained/pretrained.h"
#include "kernels/kernels.h"

namespace rankfold {

// Where a dense model runs without training.
struct Placement {
  const Kernels& kernels;
  at::Device device = at::kCPU;
};

// Options with which ImportModel weights its decompositions. They run `model`,
// dense, forward and backward over about `tokens` of the training rows, and
// need no labels. The arguments must outlive the result.
absl::StatusOr<ImportOptions> Calibrate(const Pretrained& model,
                                        const v1::Plan& plan,
                                        const Corpus& corpus, int tokens,
                                        Placement placement);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_INFER_CALIBRATION_H_
