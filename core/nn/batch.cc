#include "core/nn/batch.h"

#include <ATen/ops/tensor.h>

#include <variant>

namespace rankfold {

Batch Batch::From(const PackedBatch& packed) {
  Batch batch;
  batch.fields_.emplace(field::kOffsets, at::tensor(packed.offsets()));
  for (const auto& [name, own] : packed.fields()) {
    batch.fields_[name] = std::visit(
        [](const auto& values) { return at::tensor(values); }, own.values);
  }
  return batch;
}

std::vector<Batch> Batch::Split(std::span<const std::string> names,
                                std::span<const at::Tensor> tensors) {
  std::vector<Batch> batches(tensors.size() / names.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    batches.at(i / names.size()).fields_[names[i % names.size()]] = tensors[i];
  }
  return batches;
}

const at::Tensor& Batch::operator[](std::string_view name) const {
  const auto found = fields_.find(name);
  TORCH_CHECK(found != fields_.end(), "the batch has no field ", name);
  return found->second;
}

std::vector<std::string> Batch::Names() const {
  std::vector<std::string> names;
  names.reserve(fields_.size());
  for (const auto& [name, tensor] : fields_) names.push_back(name);
  return names;
}

std::vector<at::Tensor> Batch::Tensors() const {
  std::vector<at::Tensor> tensors;
  tensors.reserve(fields_.size());
  for (const auto& [name, tensor] : fields_) tensors.push_back(tensor);
  return tensors;
}

Batch Batch::To(at::Device device) const {
  Batch moved = *this;
  for (auto& [name, tensor] : moved.fields_) tensor = tensor.to(device);
  return moved;
}

}  // namespace rankfold
