#ifndef RANKFOLD_CORE_METHODS_METHOD_H_
#define RANKFOLD_CORE_METHODS_METHOD_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/layers/layers.h"
#include "core/optim/adamw.h"
#include "core/plan/model_size.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

using EventSink = std::function<void(v1::Event)>;
using NamedTensors = std::map<std::string, at::Tensor>;

// Decides how weights are stored, what is added to the loss, and what happens
// between steps. This base class is the `dense` method.
class Method : public LayerFactory {
 public:
  explicit Method(Parameters& parameters) : parameters_(parameters) {}

  std::unique_ptr<Linear> MakeLinear(const v1::LayerPlan& plan) override;
  std::unique_ptr<Embedding> MakeEmbedding(const v1::LayerPlan& plan) override;

  // These four run inside the step, in this order. They must be functions of
  // tensors alone: no read-back, and no host value that changes between steps.
  // Evaluation calls only the first two.
  virtual void BeforeForward() {}
  virtual void AfterForward() {}
  virtual UpdateTerms Terms(const at::Tensor& loss) { return {}; }
  virtual void AfterUpdate() {}

  // The method's own tensors that those four change in place.
  virtual std::vector<at::Tensor> State() const { return {}; }

  // Whether BetweenSteps will read tensors back, and so wait for the device.
  virtual bool ActsAfter(int64_t steps_taken) const { return false; }

  // Runs before the first step and after each one. Returns whether it replaced
  // any tensor that a step uses.
  virtual bool BetweenSteps(int64_t steps_taken, const EventSink& emit) {
    return false;
  }

  virtual v1::Stage stage() const { return v1::STAGE_UNSPECIFIED; }
  virtual LayerRanks Ranks() const { return {}; }
  virtual bool TargetMet() const { return true; }

  // The tensors of `model.safetensors`.
  virtual NamedTensors Export() const;

 protected:
  Parameters& parameters() const { return parameters_; }

 private:
  Parameters& parameters_;
};

// The arguments must outlive the method.
std::unique_ptr<Method> MakeMethod(const v1::Plan& plan, Parameters& parameters,
                                   const Kernels& kernels);

void CopyRanks(const LayerRanks& ranks,
               google::protobuf::Map<std::string, v1::RankList>& message);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_METHOD_H_
