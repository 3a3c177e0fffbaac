#ifndef RANKFOLD_CORE_MODELS_MODEL_H_
#define RANKFOLD_CORE_MODELS_MODEL_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>
#include <vector>

#include "core/data/batches.h"
#include "core/layers/layers.h"

namespace rankfold {

// A PackedBatch as tensors.
struct Batch {
  static Batch From(const PackedBatch& packed);
  // The inverse of Tensors, for one or more batches in a row.
  static std::vector<Batch> Split(std::span<const at::Tensor> tensors);
  std::vector<at::Tensor> Tensors() const;
  Batch To(at::Device device) const;

  at::Tensor ids, positions, types, keys, offsets, labels, places, numbers;
};

class Model {
 public:
  virtual ~Model() = default;

  // A row for each of the batch's labels. `training` turns dropout on.
  virtual Logits Forward(const Batch& batch, bool training) const = 0;
};

// The arguments must outlive the model.
std::unique_ptr<Model> MakeModel(const v1::Plan& plan, LayerFactory& factory,
                                 Parameters& parameters,
                                 const Kernels& kernels);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_MODELS_MODEL_H_
