#ifndef RANKFOLD_CORE_NN_HEAD_LAYERS_H_
#define RANKFOLD_CORE_NN_HEAD_LAYERS_H_

#include <memory>
#include <optional>

#include "core/nn/builder.h"

namespace rankfold {

// Runs the graph's Head.
class HeadLayers {
 public:
  // `words` is for a tied output layer, and must outlive this.
  HeadLayers(const Builder& builder, const Embedding* words);

  LazyLogits Apply(at::Tensor x, DropoutSites sites) const;

 private:
  LazyLogits Tied(const at::Tensor& x) const;

  const Head& head_;
  const Kernels& kernels_;
  const Embedding* words_;
  std::unique_ptr<Linear> dense_;
  std::optional<NormWeights> norm_;
  std::unique_ptr<Linear> output_;
  const Parameter* tied_bias_ = nullptr;
  at::Tensor scored_tokens_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_NN_HEAD_LAYERS_H_
