#ifndef RANKFOLD_CORE_METHODS_COMMON_FOLDING_H_
#define RANKFOLD_CORE_METHODS_COMMON_FOLDING_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "core/methods/method.h"

namespace rankfold {

// What the methods have in common that train a low-rank change beside each
// dense matrix, and now and then fold it in. The last step always ends with a
// fold, so the result is an ordinary dense model.
class FoldingMethod : public Method {
 public:
  // The matrix up * down, as (outputs, inputs). Undefined factors stand for 0.
  struct Change {
    at::Tensor up, down;
  };

  std::unique_ptr<Linear> MakeLinear(const v1::LayerPlan& plan) override;
  void Join(Optimizer& optimizer) override;
  void AfterUpdate() override;
  NamedTensors State() const override { return {{"decay", decay_}}; }
  bool ActsAfter(int64_t steps_taken) const override;
  bool BetweenSteps(int64_t steps_taken, const EventSink& emit) override;
  void Describe(v1::Progress& progress) const override;
  void SerializeState(HostState& state) override;
  NamedTensors Snapshot() const override;

  // What the layer with this index adds to its matrix in a pass.
  virtual Change InPass(size_t layer) const = 0;
  void Fold();

 protected:
  // `role` is that of the matrices.
  FoldingMethod(const v1::Plan& plan, Parameters& parameters, Role role,
                int64_t fold_every);

  // Layers get their indices in the order of these calls.
  virtual void AddLayer(const v1::LayerPlan& plan, size_t layer) = 0;
  // A fold adds the first's result, and then calls the second.
  virtual Change ToFold(size_t layer) const = 0;
  virtual void Folded(size_t layer) = 0;

  const v1::Plan& plan() const { return plan_; }
  const std::vector<const Parameter*>& matrices() const { return matrices_; }
  // Counts one that is under way.
  int64_t folds() const { return folds_; }

 private:
  const v1::Plan& plan_;
  Role role_;
  int64_t fold_every_;
  std::vector<const Parameter*> matrices_;
  // The optimizer's rate, and the weight decay that the next fold has to apply.
  at::Tensor rate_, decay_;
  int64_t folds_ = 0;
  double change_ratio_ = std::numeric_limits<double>::quiet_NaN();
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_COMMON_FOLDING_H_
