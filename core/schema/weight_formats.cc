#include "core/schema/weight_formats.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace rankfold {
namespace {

using Type = FileEntry::Type;

// A shorter vector costs little, and may be an output layer's bias in the
// labels' own units.
constexpr int64_t kShortestRoundedVector = 256;

Type TypeOf(const Shape& shape, WeightFormat format) {
  if (!IsRounded(format)) return Type::kFloat32;
  if (shape.size() == 1 && shape[0] < kShortestRoundedVector) {
    return Type::kFloat32;
  }
  if (format == v1::OutputSpec::WEIGHTS_FP16) return Type::kFloat16;
  if (shape.size() == 1 || format == v1::OutputSpec::WEIGHTS_BF16) {
    return Type::kBfloat16;
  }
  return format == v1::OutputSpec::WEIGHTS_INT8 ? Type::kInt8 : Type::kInt4;
}

Shape ScalesOf(const std::string& name, const Shape& shape) {
  // The first core has its rank last.
  const size_t axis = name.ends_with(".cores.0") ? shape.size() - 1 : 0;
  Shape scales(shape.size(), 1);
  scales[axis] = shape[axis];
  return scales;
}

std::string_view NameOf(Type type) {
  if (type == Type::kFloat32) return "F32";
  if (type == Type::kBfloat16) return "BF16";
  if (type == Type::kFloat16) return "F16";
  return type == Type::kInt8 ? "I8" : "U8";
}

}  // namespace

double BytesPerWeight(WeightFormat format) {
  return static_cast<double>(
             FileEntry{"", TypeOf({1, 2}, format), {2}}.bytes()) /
         2;
}

int64_t FileEntry::bytes() const {
  const int64_t count = Product(shape);
  if (type == Type::kFloat32) return 4 * count;
  if (type < Type::kInt8) return 2 * count;
  return type == Type::kInt8 ? count : (count + 1) / 2;
}

std::vector<FileEntry> FileEntries(const TensorShapes& tensors,
                                   WeightFormat format) {
  std::vector<FileEntry> entries;
  for (const auto& [name, shape] : tensors) {
    const Type type = TypeOf(shape, format);
    entries.push_back({name, type, shape});
    if (type >= Type::kInt8) {
      entries.push_back({absl::StrCat(name, kScalesSuffix), Type::kBfloat16,
                         ScalesOf(name, shape)});
    }
  }
  // The widest first, so that every number is aligned.
  std::ranges::stable_sort(entries, {}, &FileEntry::type);
  return entries;
}

std::string SafetensorsHeader(const std::vector<FileEntry>& entries) {
  // Tensor names are ours and need no escaping.
  std::string metadata = R"("format":"pt")";
  std::string tensors;
  int64_t offset = 0;
  for (const FileEntry& entry : entries) {
    std::string shape = absl::StrJoin(entry.shape, ",");
    if (entry.type == Type::kInt4) {
      absl::StrAppend(&metadata, ",\"", entry.name, R"(":"[)", shape, "]\"");
      shape = absl::StrCat(entry.bytes());
    }
    absl::StrAppend(&tensors, ",\"", entry.name, R"(":{"dtype":")",
                    NameOf(entry.type), R"(","shape":[)", shape,
                    R"(],"data_offsets":[)", offset, ",",
                    offset + entry.bytes(), "]}");
    offset += entry.bytes();
  }
  std::string json =
      absl::StrCat(R"({"__metadata__":{)", metadata, "}", tensors, "}");
  json.resize((json.size() + 7) / 8 * 8, ' ');
  const uint64_t length = json.size();
  std::string header(sizeof(length), '\0');
  std::memcpy(header.data(), &length, sizeof(length));
  return header + json;
}

int64_t FileBytes(const TensorShapes& tensors, WeightFormat format) {
  const std::vector<FileEntry> entries = FileEntries(tensors, format);
  int64_t bytes = std::ssize(SafetensorsHeader(entries));
  for (const FileEntry& entry : entries) bytes += entry.bytes();
  return bytes;
}

}  // namespace rankfold
