#ifndef RANKFOLD_CORE_PRETRAINED_SAFETENSORS_H_
#define RANKFOLD_CORE_PRETRAINED_SAFETENSORS_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/schema/shapes.h"

namespace rankfold {

struct StoredTensor {
  enum class Type : uint8_t {
    kFloat64,
    kFloat32,
    kFloat16,
    kBfloat16,
    kInt8,
    kInt4,
    kOther
  };

  Type type;
  Shape shape;
  // Of the right length, unless the type is kOther. It may be unaligned.
  std::string_view bytes;
  // For the integer types: BF16 numbers, whose shape broadcasts to `shape`.
  Shape scales_shape;
  std::string_view scales;
};

// The tensors in `content`, which they point into. Errors start with `name`.
absl::StatusOr<std::map<std::string, StoredTensor>> ReadSafetensors(
    std::string_view name, std::string_view content);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PRETRAINED_SAFETENSORS_H_
