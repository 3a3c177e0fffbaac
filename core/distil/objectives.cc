#include "core/distil/objectives.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/softplus.h>

#include "core/distil/answers.h"
#include "core/plan/planned_model.h"
#include "core/tasks/registry.h"
#include "core/tasks/runtime.h"

namespace rankfold {
namespace {

using at::Tensor;

// For a task with one answer for each row, or each word.
class RowDistillation : public Objective {
 public:
  RowDistillation(const v1::Plan& plan, double feature_variance)
      : task_(RuntimeOf(plan.spec().task()).MakeObjective(plan)),
        settings_(plan.spec().distillation()),
        outputs_(std::max(plan.data().labels_size(), 1)),
        sets_(TaskOf(plan.spec().task()).row_format().label ==
              RowFormat::Label::kSet),
        deviation_(plan.data().label_deviation()),
        feature_variance_(feature_variance) {}

  Tensor Loss(const Batch& batch, const ModelOutputs& outputs,
              const Kernels& kernels) const override {
    const LazyLogits& student = outputs.student;
    const Tensor teacher = batch[field::kTeacherScores].view({-1, outputs_});
    Tensor losses = Divergence(student.Form(), teacher.nan_to_num());
    if (feature_variance_ > 0) {
      const Tensor wanted =
          batch[field::kTeacherFeatures].view_as(student.features).nan_to_num();
      losses = losses +
               (student.features - wanted).square().mean(1) / feature_variance_;
    }
    // Summed over the rows, since only some may have labels.
    const Tensor on_labels =
        task_->Loss(batch, outputs, kernels) * task_->CountTargets(batch);
    return (losses.masked_fill(teacher.select(1, 0).isnan(), 0).sum() +
            settings_.label_weight() * on_labels) /
           CountTargets(batch).clamp_min(1);
  }

  Tensor CountTargets(const Batch& batch) const override {
    return (~batch[field::kTeacherScores]
                 .view({-1, outputs_})
                 .select(1, 0)
                 .isnan())
        .sum();
  }

 private:
  // One for each row.
  Tensor Divergence(const Tensor& student, const Tensor& teacher) const {
    if (outputs_ == 1) {
      return ((student - teacher) / deviation_).square().squeeze(1);
    }
    if (sets_) {
      const Tensor wanted = teacher.sigmoid();
      return (at::softplus(student) - at::softplus(teacher) -
              wanted * (student - teacher))
          .sum(1);
    }
    const double temperature = settings_.temperature();
    const Tensor wanted = (teacher / temperature).log_softmax(1);
    // The square keeps the gradient's size as the temperature changes.
    return (wanted.exp() * (wanted - (student / temperature).log_softmax(1)))
               .sum(1) *
           (temperature * temperature);
  }

  std::unique_ptr<Objective> task_;
  v1::DistillationSpec settings_;
  int64_t outputs_;
  bool sets_;
  double deviation_;
  double feature_variance_;
};

// The cross-entropy against the teacher's likeliest tokens, with the rest of
// its probability on the true one. That differs from the task's loss only in
// those tokens' logits, so the others are still formed a chunk at a time.
class TokenDistillation : public Objective {
 public:
  explicit TokenDistillation(const v1::Plan& plan)
      : task_(RuntimeOf(plan.spec().task()).MakeObjective(plan)),
        label_weight_(plan.spec().distillation().label_weight()) {}

  Tensor Loss(const Batch& batch, const ModelOutputs& outputs,
              const Kernels& kernels) const override {
    const auto& [features, weight, bias] = outputs.student;
    const Tensor labels = batch[field::kLabels].unsqueeze(1);
    const Tensor shares =
        batch[field::kTeacherScores].view({labels.size(0), -1}).nan_to_num();
    const Tensor ids =
        at::cat({labels, batch[field::kTeacherTokens].view_as(shares)}, 1)
            .clamp_min(0);
    Tensor logits = Widened(weight)
                        .index_select(0, ids.flatten())
                        .unflatten(0, ids.sizes())
                        .bmm(features.unsqueeze(2))
                        .squeeze(2);
    if (bias.defined()) {
      logits = logits + bias.index_select(0, ids.flatten()).view_as(ids);
    }
    const Tensor margins = logits.slice(1, 0, 1) - logits.slice(1, 1);
    return (1 + label_weight_) * task_->Loss(batch, outputs, kernels) +
           (shares * margins).sum() / CountTargets(batch).clamp_min(1);
  }

  Tensor CountTargets(const Batch& batch) const override {
    return task_->CountTargets(batch);
  }

 private:
  std::unique_ptr<Objective> task_;
  double label_weight_;
};

}  // namespace

std::unique_ptr<Objective> MakeDistillation(const v1::Plan& plan,
                                            double feature_variance) {
  if (HeadOf(plan).kind == HeadKind::kCausalLm) {
    return std::make_unique<TokenDistillation>(plan);
  }
  return std::make_unique<RowDistillation>(plan, feature_variance);
}

}  // namespace rankfold
