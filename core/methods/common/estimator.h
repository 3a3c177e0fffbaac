#ifndef RANKFOLD_CORE_METHODS_COMMON_ESTIMATOR_H_
#define RANKFOLD_CORE_METHODS_COMMON_ESTIMATOR_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>

#include <cstdint>
#include <vector>

#include "core/methods/common/folding.h"
#include "core/methods/common/samplers.h"

namespace rankfold {

// The low-rank gradient estimators of arXiv 2603.20632. Each trains B in
// W + B V^T, where V is drawn afresh at every fold.
class Estimator : public FoldingMethod {
 public:
  Change InPass(size_t layer) const override;
  UpdateTerms Terms(const at::Tensor& loss) override;
  NamedTensors State() const override;

 protected:
  // `spec` is the method's own, and `role` is that of B.
  Estimator(const v1::Plan& plan, Parameters& parameters, const auto& spec,
            Role role)
      : FoldingMethod(plan, parameters, Role::kFolded,
                      spec.redraw_every_steps()),
        role_(role),
        sampler_(spec.sampler()),
        scale_(spec.scale()),
        steps_since_fold_(at::zeros({}, parameters.device())) {}

  void AddLayer(const v1::LayerPlan& plan, size_t layer) override;
  Change ToFold(size_t layer) const override;
  void Folded(size_t layer) override;
  virtual at::Tensor NextSubspace(size_t layer);

  Subspace ShapeOf(size_t layer) const;
  int64_t seed() const { return plan().spec().training().seed(); }

 private:
  struct Layer {
    // B and V.
    const Parameter* factor;
    at::Tensor subspace;
  };

  Role role_;
  v1::Sampler sampler_;
  double scale_;
  std::vector<Layer> layers_;
  at::Tensor steps_since_fold_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_COMMON_ESTIMATOR_H_
