#ifndef RANKFOLD_CORE_METHODS_COMMON_ADAPTER_H_
#define RANKFOLD_CORE_METHODS_COMMON_ADAPTER_H_

#include <ATen/ops/zeros.h>

#include <string>

#include "core/layers/parameters.h"
#include "core/methods/common/samplers.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// The trained factors of a change B A to a matrix.
struct Adapter {
  // B starts at 0. A's rows are orthogonal, and as long as an estimator's, so
  // that one learning rate suits both kinds of method.
  Adapter(const v1::LayerPlan& plan, const std::string& name,
          const at::Generator& generator, Parameters& parameters)
      : up(&parameters.Add(name + ".up", Role::kFactor,
                           at::zeros({plan.columns(), plan.update_rank()}))),
        down(&parameters.Add(
            name + ".down", Role::kFactor,
            DrawSubspace(v1::SAMPLER_HAAR_STIEFEL,
                         {plan.rows(), plan.update_rank()}, generator)
                .t()
                .contiguous())) {}

  const Parameter* up;
  const Parameter* down;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_COMMON_ADAPTER_H_
