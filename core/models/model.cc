#include "core/models/model.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/tensor.h>

#include "core/models/builder.h"

namespace rankfold {

Batch Batch::From(const PackedBatch& packed) {
  return {at::tensor(packed.ids),     at::tensor(packed.positions),
          at::tensor(packed.types),   at::tensor(packed.keys),
          at::tensor(packed.offsets), at::tensor(packed.labels),
          at::tensor(packed.places),  at::tensor(packed.numbers)};
}

std::vector<Batch> Batch::Split(std::span<const at::Tensor> tensors) {
  std::vector<Batch> batches;
  for (auto t = tensors; !t.empty(); t = t.subspan(8)) {
    batches.push_back({t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7]});
  }
  return batches;
}

std::vector<at::Tensor> Batch::Tensors() const {
  return {ids, positions, types, keys, offsets, labels, places, numbers};
}

Batch Batch::To(at::Device device) const {
  std::vector<at::Tensor> tensors = Tensors();
  for (at::Tensor& tensor : tensors) tensor = tensor.to(device);
  return Split(tensors).front();
}

at::Tensor Sinusoids(int64_t positions, int64_t width, double base) {
  // In single precision and in this order, as transformers has them.
  const at::Tensor frequencies =
      at::pow(base, at::arange(width / 2, at::kFloat) * 2 / width).reciprocal();
  const at::Tensor angles =
      at::arange(positions, at::kFloat).outer(frequencies);
  return at::cat({angles.cos(), angles.sin()}, 1);
}

std::unique_ptr<Model> MakeModel(const v1::Plan& plan, LayerFactory& factory,
                                 Parameters& parameters,
                                 const Kernels& kernels) {
  const Builder builder{plan, factory, parameters, kernels};
  switch (plan.spec().model().architecture()) {
    case v1::ModelSpec::ARCHITECTURE_LLAMA:
      return MakeLlama(builder);
    case v1::ModelSpec::ARCHITECTURE_DLRM:
      return MakeDlrm(builder);
    default:
      return MakeEncoder(builder);
  }
}

}  // namespace rankfold
