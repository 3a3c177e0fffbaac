// The estimator whose factor B gets its gradient from the losses at B plus and
// minus some noise.

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <c10/core/GradMode.h>

#include <numbers>
#include <utility>

#include "common/hash.h"
#include "core/methods/common/estimator.h"
#include "core/methods/exchange.h"
#include "kernels/reference/hashes.h"

namespace rankfold {
namespace {

using at::Tensor;

// Standard normal numbers that depend on the int64 scalar `key` alone. A graph
// can replay this, and a checkpoint needs only the key.
Tensor NormalNoise(const Tensor& key, int64_t size) {
  const Tensor hashes = MixTensor(
      (at::arange(size, key.options()) * kElementStride + MixTensor(key)) &
      kLow32);
  // Odd multiples of 2^-23 are exact in FP32, and never reach -1 or 1.
  constexpr int64_t kUnit = 1 << 23;
  return ((hashes.bitwise_right_shift(8) | 1) - kUnit)
      .to(at::kFloat)
      .div_(kUnit)
      .erfinv_()
      .mul_(std::numbers::sqrt2);
}

class LowRankLr : public Estimator {
 public:
  LowRankLr(const v1::Plan& plan, Parameters& parameters)
      : Estimator(plan, parameters, plan.spec().method().low_rank_lr(),
                  Role::kProbed),
        sigma_(plan.spec().method().low_rank_lr().sigma()),
        slope_(at::zeros({}, parameters.device())),
        key_(slope_.new_full({}, static_cast<int64_t>(Mix64(seed()) >> 32),
                             at::kLong)) {}

  Change InPass(size_t layer) const override {
    Change change = Estimator::InPass(layer);
    if (perturbed_.defined()) {
      change.up = perturbed_.as_strided(change.up.sizes(), change.up.strides(),
                                        change.up.storage_offset());
    }
    return change;
  }

  Tensor Differentiate(size_t passes, PassLoss loss_of) override {
    const c10::NoGradGuard no_gradients;
    const Tensor& factors = parameters().group(Role::kProbed).values;
    estimate_ = NormalNoise(key_.add_(1).bitwise_and_(kLow32), factors.numel());
    // In a copy: adding noise and taking it off again would leave rounding.
    const auto loss_at = [&](double distance) {
      perturbed_ = factors.add(estimate_, distance);
      Tensor loss = loss_of(0);
      for (size_t pass = 1; pass < passes; ++pass) loss += loss_of(pass);
      perturbed_.reset();
      return loss;
    };
    const Tensor ahead = loss_at(sigma_);
    const Tensor behind = loss_at(-sigma_);
    slope_.copy_((ahead - behind) / (2 * sigma_));
    return (ahead + behind) / 2;
  }

  // Every replica has drawn the same noise.
  void AllReduce(const Tensor& loss, const Tensor& targets) override {
    Average(*replicas(), {loss, slope_}, targets);
  }

  UpdateTerms Terms(const Tensor& loss) override {
    UpdateTerms terms = Estimator::Terms(loss);
    estimate_ *= slope_;
    terms.groups[Role::kProbed].gradients = std::exchange(estimate_, Tensor());
    return terms;
  }

  NamedTensors State() const override {
    NamedTensors state = Estimator::State();
    state["noise_key"] = key_;
    return state;
  }

  void Describe(v1::Progress& progress) const override {
    Estimator::Describe(progress);
    if (slope_.isfinite().item<bool>()) {
      progress.mutable_subspace()->set_slope(slope_.item<double>());
    }
  }

 private:
  double sigma_;
  Tensor slope_, key_;
  // Flat like the factors, and defined only within a step.
  Tensor perturbed_, estimate_;
};

}  // namespace

std::unique_ptr<Method> MakeLowRankLr(const MethodSources& sources) {
  return std::make_unique<LowRankLr>(sources.plan, sources.parameters);
}

}  // namespace rankfold
