#ifndef RANKFOLD_CORE_INFER_NETWORK_H_
#define RANKFOLD_CORE_INFER_NETWORK_H_

#include <memory>

#include "core/methods/method.h"
#include "core/nn/model.h"

namespace rankfold {

inline const Kernels& KernelsFor(bool custom) {
  return custom ? FusedKernels() : ReferenceKernels();
}

// A plan's model, with the method that stores its weights. These start random.
class Network {
 public:
  // `kernels` must outlive this.
  Network(v1::Plan plan, const Kernels& kernels, at::Device device = at::kCPU);
  // Its parts point to each other.
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  // For a pass that is not part of a training step.
  LazyLogits Forward(const Batch& batch, bool training);

  const v1::Plan& plan() const { return plan_; }
  const ModelGraph& graph() const { return graph_; }
  const Model& model() const { return *model_; }
  Parameters& parameters() { return parameters_; }
  Method& method() { return *method_; }

 private:
  const v1::Plan plan_;
  const ModelGraph graph_;
  Parameters parameters_;
  std::unique_ptr<Method> method_;
  std::unique_ptr<Model> model_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_INFER_NETWORK_H_
