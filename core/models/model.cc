#include "core/models/model.h"

#include <ATen/ops/tensor.h>

namespace rankfold {

Batch Batch::From(const PackedBatch& packed) {
  return {at::tensor(packed.ids),     at::tensor(packed.positions),
          at::tensor(packed.types),   at::tensor(packed.keys),
          at::tensor(packed.offsets), at::tensor(packed.labels)};
}

}  // namespace rankfold
