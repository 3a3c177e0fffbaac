#include "core/models/model.h"

#include <ATen/ops/tensor.h>

namespace rankfold {

Batch Batch::From(const PackedBatch& packed) {
  return {at::tensor(packed.ids),     at::tensor(packed.positions),
          at::tensor(packed.types),   at::tensor(packed.keys),
          at::tensor(packed.offsets), at::tensor(packed.labels)};
}

Batch Batch::Of(const std::vector<at::Tensor>& t) {
  return {t[0], t[1], t[2], t[3], t[4], t[5]};
}

std::vector<at::Tensor> Batch::Tensors() const {
  return {ids, positions, types, keys, offsets, labels};
}

Batch Batch::To(at::Device device) const {
  std::vector<at::Tensor> tensors = Tensors();
  for (at::Tensor& tensor : tensors) tensor = tensor.to(device);
  return Of(tensors);
}

}  // namespace rankfold
