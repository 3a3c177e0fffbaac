#ifndef RANKFOLD_CORE_NN_MODEL_H_
#define RANKFOLD_CORE_NN_MODEL_H_

#include <memory>
#include <variant>

#include "core/nn/batch.h"
#include "core/nn/builder.h"
#include "core/nn/key_value_cache.h"

namespace rankfold {

class Model {
 public:
  virtual ~Model() = default;

  // A row for each vector that the head reads. `training` turns dropout on.
  virtual LazyLogits Forward(const Batch& batch, bool training) const = 0;

  // The same for a causal model, whose rows go on from those in `cache`.
  virtual LazyLogits Continue(const Batch& batch, KeyValueCache& cache) const {
    TORCH_CHECK(false, "this model writes no text");
  }
};

// One for each kind of body.
std::unique_ptr<Model> MakeModel(const Builder& builder,
                                 const Transformer& body);
std::unique_ptr<Model> MakeModel(const Builder& builder,
                                 const FeatureInteractions& body);

inline std::unique_ptr<Model> MakeModel(const Builder& builder) {
  return std::visit([&](const auto& body) { return MakeModel(builder, body); },
                    builder.graph.body);
}

}  // namespace rankfold

#endif  // RANKFOLD_CORE_NN_MODEL_H_
