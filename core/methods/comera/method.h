#ifndef RANKFOLD_CORE_METHODS_COMERA_METHOD_H_
#define RANKFOLD_CORE_METHODS_COMERA_METHOD_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

#include "core/layers/tensor_trains.h"
#include "core/methods/comera/rank_control.h"
#include "core/methods/comera/saliency.h"
#include "core/methods/method.h"

namespace rankfold {

// The late stage's rule: work on the size if it is relatively further from its
// target than the loss is from its own.
at::Tensor TakesSizeBranch(const at::Tensor& loss,
                           const at::Tensor& target_loss,
                           const at::Tensor& size,
                           const at::Tensor& target_size);

// Rank-adaptive tensor-train training (arXiv 2405.14377). docs/comera.md gives
// the objective of each stage.
class Comera : public Method {
 public:
  // `sigma` is as in TensorTrains.
  explicit Comera(const MethodSources& sources, double sigma = 0);

  std::unique_ptr<Linear> MakeLinear(const v1::LayerPlan& plan) override;
  std::unique_ptr<Embedding> MakeEmbedding(const v1::LayerPlan& plan) override;

  void BeforeForward() override { trains_.Merge(); }
  void AfterForward() override { trains_.Release(); }
  at::Tensor Differentiate(size_t passes, PassLoss loss_of) override;
  UpdateTerms Terms(const at::Tensor& loss) override;
  void AfterUpdate() override {
    if (!saliency_) control_.Prune(target_size_);
  }
  NamedTensors State() const override;
  void SerializeState(HostState& state) override;
  bool ActsAfter(int64_t steps_taken) const override;
  bool BetweenSteps(int64_t steps_taken, const EventSink& emit) override;

  void Describe(v1::Progress& progress) const override {
    progress.set_stage(stage_);
  }
  LayerRanks Ranks() const override { return trains_.Ranks(); }
  bool TargetMet() const override;
  NamedTensors Export() const override;

 private:
  // Of the loss, of the cores' squares, and for each gate of the size.
  struct PaperWeights {
    at::Tensor loss, l2, pull;
  };

  int64_t Size() const { return control_.Size().item<int64_t>(); }
  // Both also update the loss's moving average.
  PaperWeights WeighByOperators(const at::Tensor& loss);
  PaperWeights WeighByKernel(const at::Tensor& loss);
  UpdateTerms PaperTerms(const at::Tensor& loss);
  bool Compact();
  // Falls from `start` to `target` over the late stage.
  int64_t Ceiling(int64_t steps_taken, int64_t start, int64_t target) const;
  bool IsFastEnough() const;
  void EnforceSpeedup(int64_t steps_taken, const at::Tensor& scores);
  void StartLateStage(int64_t steps_taken, const EventSink& emit);
  void EnforceCeiling(int64_t steps_taken, const EventSink& emit);
  void Enter(v1::Stage stage, int64_t steps_taken, const EventSink& emit);

  const v1::Plan& plan_;
  const ModelGraph& graph_;
  const v1::ComeraSpec& spec_;
  TensorTrains trains_;
  RankControl control_;
  // Nothing under the paper's rule.
  std::optional<Saliency> saliency_;
  double initial_size_;
  double initial_squares_;
  // Past the end of the run if there is no late stage.
  int64_t late_start_;
  int64_t compact_every_;

  v1::Stage stage_ = v1::STAGE_UNSPECIFIED;
  int64_t early_size_ = 0;
  int64_t target_ = 0;
  // Each notice is given once.
  bool forced_ = false;
  bool at_least_ranks_ = false;

  // What the step needs of the above, as scalars on the device.
  at::Tensor is_early_, target_size_, target_loss_;
  // A moving average of the loss, and the weight that corrects its start at 0.
  at::Tensor loss_sum_, loss_weight_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_COMERA_METHOD_H_
