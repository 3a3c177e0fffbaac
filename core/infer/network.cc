#include "core/infer/network.h"

#include <string>
#include <utility>

#include "core/plan/planned_model.h"

namespace rankfold {

Network::Network(v1::Plan plan, const Kernels& kernels, at::Device device)
    : plan_(std::move(plan)),
      graph_(GraphOf(plan_)),
      parameters_(plan_.spec().training().seed(),
                  {device, plan_.spec().precision(),
                   [this](const std::string& name) {
                     return IsFrozen(graph_, plan_, name);
                   },
                   NewHeadOf(graph_, plan_)}),
      method_(MakeMethod({plan_, graph_, parameters_, kernels})),
      model_(MakeModel({graph_, plan_, *method_, parameters_, kernels})) {}

LazyLogits Network::Forward(const Batch& batch, bool training) {
  method_->BeforeForward();
  LazyLogits logits = model_->Forward(batch, training);
  method_->AfterForward();
  return logits;
}

}  // namespace rankfold
