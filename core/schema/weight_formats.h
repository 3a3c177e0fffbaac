#ifndef RANKFOLD_CORE_SCHEMA_WEIGHT_FORMATS_H_
#define RANKFOLD_CORE_SCHEMA_WEIGHT_FORMATS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/schema/shapes.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// How `model.safetensors` holds a model's tensors. The exporter writes exactly
// this, so planned and reported sizes are exact.

using WeightFormat = v1::OutputSpec::Weights;

// Follows a quantised tensor's name in that of its scales.
inline constexpr std::string_view kScalesSuffix = ".scales";

inline bool IsRounded(WeightFormat format) {
  return format > v1::OutputSpec::WEIGHTS_FP32;
}

// Of a matrix or a core, without its scales.
double BytesPerWeight(WeightFormat format);

// One tensor of the file.
struct FileEntry {
  enum class Type : uint8_t { kFloat32, kBfloat16, kFloat16, kInt8, kInt4 };

  int64_t bytes() const;

  std::string name;
  Type type;
  // For kInt4, before two entries are packed into each byte.
  Shape shape;
};

// In the order of their bytes. An integer tensor has a second entry, whose
// shape broadcasts to its own: a BF16 scale for each row of a matrix, or for
// each unit of a core's rank.
std::vector<FileEntry> FileEntries(const TensorShapes& tensors,
                                   WeightFormat format);

// The bytes that precede the data.
std::string SafetensorsHeader(const std::vector<FileEntry>& entries);

int64_t FileBytes(const TensorShapes& tensors, WeightFormat format);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_SCHEMA_WEIGHT_FORMATS_H_
