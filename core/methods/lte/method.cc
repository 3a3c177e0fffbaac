// LTE (arXiv 2402.16828): an adapter for each head. The mean of what they have
// learnt is merged every few steps.

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <map>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/arithmetic.h"
#include "common/job_states.h"
#include "core/methods/common/adapter.h"
#include "core/methods/common/folding.h"
#include "core/methods/exchange.h"
#include "core/methods/registry.h"

namespace rankfold {
namespace {

using at::Tensor;

class Lte : public FoldingMethod {
 public:
  Lte(const v1::Plan& plan, Parameters& parameters)
      : FoldingMethod(plan, parameters, Role::kFolded,
                      plan.spec().method().lte().merge_every_steps()),
        spec_(plan.spec().method().lte()) {}

  // Evaluation has no head, and uses the matrices alone.
  Change InPass(size_t layer) const override {
    return head_ ? Unmerged(layers_[layer][*head_]) : Change();
  }

  Tensor Differentiate(size_t passes, PassLoss loss_of) override {
    const size_t each = MicroBatchesPerHead(plan().spec());
    Tensor loss = Method::Differentiate(passes, [&](size_t pass) {
      head_ = FirstOwnHead() + pass / each;
      return loss_of(pass);
    });
    head_.reset();
    // A short batch leaves the last heads idle.
    busy_heads_ = CeilDivide(passes, each);
    return loss;
  }

  // The loss is the mean over the heads, but each follows its own.
  UpdateTerms Terms(const Tensor& loss) override {
    UpdateTerms terms;
    // The matrices hold the factors' products, and decay at a merge.
    terms.groups[Role::kFactor] = {
        .gradient_scale = static_cast<double>(busy_heads_), .decays = false};
    return terms;
  }

  // Replicas divide the heads, and communicate only at a merge.
  void AllReduce(const Tensor& loss, const Tensor& targets) override {}

  bool ReplicasAgreeAfter(int64_t steps_taken) const override {
    return replicas() == nullptr || ActsAfter(steps_taken);
  }

  // A head's factors and moments come from its owner. The rest are averaged.
  void SyncReplicas() override {
    std::map<const Parameter*, int> weights;
    for (const std::vector<Head>& heads : layers_) {
      for (size_t head = 0; head < heads.size(); ++head) {
        const bool own = head / HeadsEach() == FirstOwnHead() / HeadsEach();
        weights[heads[head].adapter.up] = weights[heads[head].adapter.down] =
            own ? replicas()->count() : 0;
      }
    }
    std::vector<const Parameter*> trained;
    std::vector<Tensor> copies;
    for (const Parameter& parameter : parameters().all()) {
      if (!parameter.value.requires_grad()) continue;
      trained.push_back(&parameter);
      const int weight = weights.try_emplace(&parameter, 1).first->second;
      copies.push_back(parameter.Stored().Read() * weight);
      for (const Tensor& state : parameter.state) {
        copies.push_back(Widened(state) * weight);
      }
    }
    Average(*replicas(), copies, copies[0].new_ones({}));
    auto copy = copies.begin();
    for (const Parameter* parameter : trained) {
      parameter->Stored().Write(*copy++);
      for (const Tensor& state : parameter->state) state.copy_(*copy++);
    }
  }

 private:
  struct Head {
    Adapter adapter;
    // Its factors at the last merge, whose product the matrix already holds.
    Tensor merged_up, merged_down;
  };

  size_t HeadsEach() const { return spec_.heads() / ReplicasOf(plan().spec()); }
  size_t FirstOwnHead() const {
    return replicas() == nullptr ? 0 : replicas()->index() * HeadsEach();
  }

  Change Unmerged(const Head& head) const {
    return {at::cat({ValueOf(head.adapter.up), -Widened(head.merged_up)}, 1) *
                (spec_.alpha() / spec_.rank()),
            at::cat({ValueOf(head.adapter.down), Widened(head.merged_down)})};
  }

  void AddLayer(const v1::LayerPlan& layer, size_t index) override {
    std::vector<Head>& heads = layers_.emplace_back();
    const auto copy_of = [&](const Parameter* factor) {
      return parameters().AddBuffer(factor->name + ".merged",
                                    factor->value.sizes(),
                                    factor->value.scalar_type());
    };
    for (int head = 0; head < spec_.heads(); ++head) {
      const Adapter adapter(
          layer, absl::StrCat(layer.name(), ".heads.", head),
          GeneratorFor(plan().spec().training().seed(), head, index),
          parameters());
      heads.push_back({adapter, copy_of(adapter.up), copy_of(adapter.down)});
    }
  }

  // B A - B' A' is (B - B') A + B' (A - A'), where nothing large cancels.
  Change ToFold(size_t layer) const override {
    std::vector<Tensor> ups;
    std::vector<Tensor> downs;
    for (const auto& [adapter, up, down] : layers_[layer]) {
      ups.insert(ups.end(), {ValueOf(adapter.up) - up, Widened(up)});
      downs.insert(downs.end(),
                   {ValueOf(adapter.down), ValueOf(adapter.down) - down});
    }
    return {at::cat(ups, 1) * (spec_.alpha() / spec_.rank() / spec_.heads()),
            at::cat(downs)};
  }

  void Folded(size_t layer) override {
    for (const auto& [adapter, up, down] : layers_[layer]) {
      up.copy_(adapter.up->value);
      down.copy_(adapter.down->value);
    }
  }

  const v1::LteSpec& spec_;
  std::vector<std::vector<Head>> layers_;
  std::optional<size_t> head_;
  size_t busy_heads_ = 1;
};

}  // namespace

std::unique_ptr<Method> MakeLte(const MethodSources& sources) {
  return std::make_unique<Lte>(sources.plan, sources.parameters);
}

}  // namespace rankfold
