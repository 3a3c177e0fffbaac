#ifndef RANKFOLD_CORE_NN_BATCH_H_
#define RANKFOLD_CORE_NN_BATCH_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/data/packed_batch.h"

namespace rankfold {

// A PackedBatch as tensors.
class Batch {
 public:
  static Batch From(const PackedBatch& packed);
  // The inverse of Tensors, for one or more batches in a row.
  static std::vector<Batch> Split(std::span<const std::string> names,
                                  std::span<const at::Tensor> tensors);

  // Throws if there is no such field.
  const at::Tensor& operator[](std::string_view name) const;

  // Both in the same order.
  std::vector<std::string> Names() const;
  std::vector<at::Tensor> Tensors() const;

  Batch To(at::Device device) const;

 private:
  std::map<std::string, at::Tensor, std::less<>> fields_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_NN_BATCH_H_
