#ifndef RANKFOLD_CORE_TRAIN_NETWORK_H_
#define RANKFOLD_CORE_TRAIN_NETWORK_H_

#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "core/methods/method.h"
#include "core/models/model.h"

namespace rankfold {

inline const Kernels& KernelsFor(bool custom) {
  return custom ? FusedKernels() : ReferenceKernels();
}

// A model, with the method that stores its weights.
class Network {
 public:
  // The arguments must outlive this.
  Network(const v1::Plan& plan, const Kernels& kernels,
          at::Device device = at::kCPU);

  Logits Forward(const Batch& batch, bool training);

  // Runs over all evaluation rows in order, without dropout or gradients. The
  // logits are undefined for a batch that has no labels.
  using Visitor = absl::FunctionRef<void(std::span<const Example>,
                                         const PackedBatch&, const Logits&)>;
  void Score(const Corpus& corpus, Visitor visit);

  const Model& model() const { return *model_; }
  Parameters& parameters() { return parameters_; }
  Method& method() { return *method_; }

 private:
  const v1::Plan& plan_;
  Parameters parameters_;
  std::unique_ptr<Method> method_;
  std::unique_ptr<Model> model_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_NETWORK_H_
