// The estimator whose factor gets its gradient from back-propagation.

#include <ATen/TensorOperators.h>

#include <utility>
#include <vector>

#include "core/layers/autograd.h"
#include "core/methods/common/estimator.h"
#include "core/methods/exchange.h"

namespace rankfold {
namespace {

using at::Tensor;

class LowRankIpa : public Estimator {
 public:
  LowRankIpa(const v1::Plan& plan, Parameters& parameters)
      : Estimator(plan, parameters, plan.spec().method().low_rank_ipa(),
                  Role::kFactor) {}
};

// In the last step before a fold, each matrix's full gradient exists for a
// moment, and the next subspace is drawn from it. So no Gram matrix is stored.
class OptimalIpa : public LowRankIpa {
 public:
  using LowRankIpa::LowRankIpa;

  Tensor Differentiate(size_t passes, PassLoss loss_of) override {
    if (!probing_) return LowRankIpa::Differentiate(passes, loss_of);
    Tensor loss = LowRankIpa::Differentiate(passes, [&](size_t pass) {
      WantFullGradients(pass == 0);
      return loss_of(pass);
    });
    WantFullGradients(false);
    return loss;
  }

  // The first replica's gradient chooses for all, because it is full-sized.
  void AllReduce(const Tensor& loss, const Tensor& targets) override {
    LowRankIpa::AllReduce(loss, targets);
    for (const Tensor& subspace : drawn_) {
      if (subspace.defined()) CopyFromFirst(*replicas(), subspace);
    }
  }

  bool NextStepIsCapturable() const override { return !probing_; }

  bool BetweenSteps(int64_t steps_taken, const EventSink& emit) override {
    const int64_t next = steps_taken + 1;
    probing_ = next < plan().total_steps() && ActsAfter(next);
    return LowRankIpa::BetweenSteps(steps_taken, emit);
  }

  void SerializeState(HostState& state) override {
    LowRankIpa::SerializeState(state);
    state.Serialize("probing", probing_);
  }

 private:
  void AddLayer(const v1::LayerPlan& plan, size_t layer) override {
    LowRankIpa::AddLayer(plan, layer);
    drawn_.emplace_back();
    TakeGradients(matrices()[layer]->value, [=, this](const Tensor& narrow) {
      const Tensor gradient = Widened(narrow);
      drawn_[layer] =
          DrawOptimalSubspace(gradient.t().mm(gradient), ShapeOf(layer),
                              GeneratorFor(seed(), folds() + 1, layer))
              .to(gradient.device());
    });
  }

  Tensor NextSubspace(size_t layer) override {
    return drawn_[layer].defined() ? std::exchange(drawn_[layer], Tensor())
                                   : LowRankIpa::NextSubspace(layer);
  }

  void WantFullGradients(bool wanted) const {
    for (const Parameter* matrix : matrices()) {
      matrix->value.set_requires_grad(wanted);
    }
  }

  bool probing_ = false;
  std::vector<Tensor> drawn_;
};

}  // namespace

std::unique_ptr<Method> MakeLowRankIpa(const MethodSources& sources) {
  if (sources.plan.spec().method().low_rank_ipa().sampler() ==
      v1::SAMPLER_OPTIMAL) {
    return std::make_unique<OptimalIpa>(sources.plan, sources.parameters);
  }
  return std::make_unique<LowRankIpa>(sources.plan, sources.parameters);
}

}  // namespace rankfold
