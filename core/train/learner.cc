#include "core/train/learner.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "core/methods/exchange.h"
#include "core/methods/registry.h"

namespace rankfold {
namespace {

using at::Tensor;

// Starts the names of the saved state of a recipe's schedule.
std::string SchedulePrefix(size_t index) {
  return absl::StrCat("schedule", index, "/");
}

}  // namespace

Learner::Learner(Recipe recipe, const Kernels& kernels, at::Device device)
    : recipe_(std::move(recipe)),
      kernels_(kernels),
      dropout_(!RulesOf(recipe_.plan.spec()).traits().forward_only),
      student_(recipe_.plan, kernels, device),
      optimizer_(plan().spec().optimizer(), plan().total_steps(),
                 student_.parameters(), kernels),
      schedules_({&method()}) {
  method().Join(optimizer_);
  for (const FrozenModel& model : recipe_.frozen) {
    frozen_.emplace_back(model.plan, kernels, device);
  }
  for (const Recipe::ScheduleFactory& make : recipe_.schedules) {
    schedules_.push_back(added_schedules_.emplace_back(make(student_)).get());
  }
}

absl::Status Learner::LoadFrozenModels() {
  for (size_t i = 0; i < frozen_.size(); ++i) {
    RETURN_IF_ERROR(recipe_.frozen[i].initializer(frozen_[i]).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<v1::WarmStart>> Learner::Initialize() {
  if (!recipe_.initializer) return std::nullopt;
  ASSIGN_OR_RETURN(v1::WarmStart report, recipe_.initializer(student_));
  return std::optional(std::move(report));
}

Tensor Learner::Loss(const Batch& batch) {
  ModelOutputs outputs;
  for (Network& network : frozen_) {
    const c10::NoGradGuard no_gradients;
    outputs.frozen.push_back(network.Forward(batch, /*training=*/false));
  }
  outputs.student = student_.model().Forward(batch, dropout_);
  return recipe_.objective->Loss(batch, outputs, kernels_);
}

Tensor Learner::CountTargets(std::span<const Batch> passes) const {
  std::vector<Tensor> counts;
  for (const Batch& pass : passes) {
    counts.push_back(recipe_.objective->CountTargets(pass));
  }
  return at::stack(counts).to(at::kFloat);
}

// The weight of each pass's mean loss, so that targets count alike within a
// head, and heads count alike.
Tensor Learner::PassWeights(std::span<const Batch> passes) const {
  const Tensor weights = CountTargets(passes);
  const std::vector<Tensor> heads =
      weights.split(MicroBatchesPerHead(plan().spec()));
  for (const Tensor& head : heads) {
    head.div_(head.sum().clamp_min(1) * std::ssize(heads));
  }
  return weights;
}

Tensor Learner::Step(std::span<const Batch> passes) {
  const Tensor weights = passes.size() == 1 ? Tensor() : PassWeights(passes);
  GradientRule& rule = method();
  optimizer_.Begin();
  Tensor loss = rule.Differentiate(passes.size(), [&](size_t pass) {
    const Tensor mean = Loss(passes[pass]);
    return weights.defined() ? mean * weights[static_cast<int64_t>(pass)]
                             : mean;
  });
  if (replicas_ != nullptr) {
    const int64_t before = replicas_->bytes();
    method().AllReduce(loss, CountTargets(passes).sum());
    bytes_in_step_ = replicas_->bytes() - before;
  }
  optimizer_.Update(rule.Terms(loss));
  rule.AfterUpdate();
  return loss;
}

Trainable Learner::AsTrainable(std::vector<std::string> fields) {
  const auto step =
      [this, fields = std::move(fields)](const std::vector<Tensor>& inputs) {
        const Tensor loss = Step(Batch::Split(fields, inputs));
        return at::stack({loss, optimizer_.learning_rate()});
      };
  const auto state = [this] {
    std::vector<Tensor> all;
    for (auto& [name, tensor] : Tensors(/*whole=*/false)) all.push_back(tensor);
    return all;
  };
  return {step, state};
}

bool Learner::ActsAfter(int64_t steps_taken) const {
  return std::ranges::any_of(schedules_, [&](const Schedule* schedule) {
    return schedule->ActsAfter(steps_taken);
  });
}

bool Learner::BetweenSteps(int64_t steps_taken, const EventSink& emit) {
  bool replaced = false;
  for (Schedule* schedule : schedules_) {
    replaced |= schedule->BetweenSteps(steps_taken, emit);
  }
  return replaced;
}

bool Learner::TargetMet() const {
  return std::ranges::all_of(schedules_, &Schedule::TargetMet);
}

void Learner::Describe(v1::Progress& progress) {
  optimizer_.Describe(progress);
  for (const Schedule* schedule : schedules_) schedule->Describe(progress);
  if (shared_steps_ > 0) {
    progress.set_exchanged_bytes_per_step(
        static_cast<double>(exchanged_bytes_) /
        static_cast<double>(shared_steps_));
  }
}

void Learner::Join(Replicas& replicas, int64_t steps_taken) {
  const Tensor firsts =
      optimizer_.learning_rate().new_full({}, steps_taken, at::kLong);
  replicas.Copy(firsts);
  if (firsts.item<int64_t>() != steps_taken) {
    throw ReplicasFailed("the replicas could not read the same checkpoint");
  }
  replicas_ = &replicas;
  method().JoinReplicas(replicas);
  Align(replicas, Tensors(/*whole=*/true));
}

void Learner::SyncReplicas(int64_t steps_taken, bool factorised) {
  if (replicas_ == nullptr) return;
  const int64_t before = replicas_->bytes();
  if (method().ActsAfter(steps_taken)) method().SyncReplicas();
  if (ActsAfter(steps_taken) || factorised) {
    Align(*replicas_, Tensors(/*whole=*/false));
  }
  exchanged_bytes_ += bytes_in_step_ + replicas_->bytes() - before;
  ++shared_steps_;
}

bool Learner::Agree(bool first_says) {
  if (replicas_ == nullptr) return first_says;
  const Tensor answer =
      at::full({1}, first_says ? 1.0F : 0.0F, parameters().device());
  replicas_->Copy(answer);
  return answer.item<float>() > 0;
}

NamedTensors Learner::Tensors(bool whole) {
  NamedTensors all = parameters().State(whole);
  for (auto& [name, tensor] : method().State()) all["method/" + name] = tensor;
  for (auto& [name, tensor] : optimizer_.State()) {
    all["optimizer/" + name] = tensor;
  }
  for (size_t i = 0; i < added_schedules_.size(); ++i) {
    for (auto& [name, tensor] : added_schedules_[i]->State()) {
      all[SchedulePrefix(i) + name] = tensor;
    }
  }
  return all;
}

NamedTensors Learner::SavedTensors() {
  NamedTensors all = Tensors(/*whole=*/true);
  if (!plan().has_adapter()) return all;
  for (const Parameter& parameter : parameters().all()) {
    if (parameter.role == Role::kFrozen &&
        !StoresWhole(plan(), parameter.name)) {
      all.erase("values/" + parameter.name);
    }
  }
  return all;
}

void Learner::SerializeState(HostState& state) {
  method().SerializeState(state);
  for (size_t i = 0; i < added_schedules_.size(); ++i) {
    state.set_prefix(SchedulePrefix(i));
    added_schedules_[i]->SerializeState(state);
  }
}

LearnerState Learner::Save() {
  HostState host;
  SerializeState(host);
  return {SavedTensors(), host.numbers()};
}

void Learner::Restore(const LearnerState& saved) {
  HostState host(saved.numbers);
  SerializeState(host);
  const NamedTensors own = SavedTensors();
  TORCH_CHECK(std::ranges::equal(own, saved.tensors,
                                 [](const auto& a, const auto& b) {
                                   return a.first == b.first &&
                                          a.second.sizes() ==
                                              b.second.sizes() &&
                                          a.second.dtype() == b.second.dtype();
                                 }),
              "the saved state is that of another job");
  for (const auto& [name, tensor] : own) tensor.copy_(saved.tensors.at(name));
}

}  // namespace rankfold
