#include "core/pretrained/safetensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/json_file.h"
#include "common/status.h"
#include "core/schema/weight_formats.h"

namespace rankfold {
namespace {

using Tensors = std::map<std::string, StoredTensor>;
using Type = StoredTensor::Type;

constexpr uint64_t kMaxHeaderBytes = 16 << 20;

absl::Status Damaged(std::string_view name, std::string_view problem) {
  return Error(absl::StatusCode::kInvalidArgument, "INVALID_DATA",
               absl::StrCat(Printable(name, 200), ": ", problem,
                            "; download or save it again, as safetensors"));
}

std::pair<Type, int> TypeAndSize(const std::string& name) {
  if (name == "F64") return {Type::kFloat64, 8};
  if (name == "F32") return {Type::kFloat32, 4};
  if (name == "F16") return {Type::kFloat16, 2};
  if (name == "BF16") return {Type::kBfloat16, 2};
  return {Type::kOther, 1};
}

// As a double, the product cannot overflow into a match.
double CountOf(const Shape& shape) {
  double count = 1;
  for (const int64_t axis : shape) {
    count *= axis < 0 ? NAN : static_cast<double>(axis);
  }
  return count;
}

// Gives one of Rankfold's integer tensors its type and its scales. Returns
// whether they fit it.
bool AttachScales(const std::string& name, const Json& header,
                  const StoredTensor& scales, StoredTensor& tensor) {
  const bool packed = header[name]["dtype"] == "U8";
  tensor.type = packed ? Type::kInt4 : Type::kInt8;
  if (packed) {
    tensor.shape =
        Json::parse(header.at("__metadata__").at(name).get<std::string>())
            .get<Shape>();
  }
  tensor.scales_shape = scales.shape;
  tensor.scales = scales.bytes;
  const double count = CountOf(tensor.shape);
  return (packed ? std::ceil(count / 2) : count) ==
             static_cast<double>(tensor.bytes.size()) &&
         std::ranges::equal(scales.shape, tensor.shape,
                            [](int64_t own, int64_t whole) {
                              return own == 1 || own == whole;
                            });
}

absl::Status AttachAllScales(std::string_view file, const Json& header,
                             Tensors& tensors) {
  for (auto& [name, tensor] : tensors) {
    const auto scales = tensors.find(absl::StrCat(name, kScalesSuffix));
    const Json& type = header[name]["dtype"];
    if (scales == tensors.end() || scales->second.type != Type::kBfloat16 ||
        (type != "I8" && type != "U8")) {
      continue;
    }
    if (!AttachScales(name, header, scales->second, tensor)) {
      return Damaged(file, absl::StrCat("the bytes or scales of ", Quote(name),
                                        " do not fit its shape"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tensors> ReadSafetensors(std::string_view name,
                                        std::string_view content) {
  if (content.starts_with("version https://git-lfs")) {
    return Damaged(name, "is a Git LFS pointer");
  }
  uint64_t length = kMaxHeaderBytes + 1;
  if (content.size() >= sizeof(length)) {
    std::memcpy(&length, content.data(), sizeof(length));
  }
  if (length > kMaxHeaderBytes || length > content.size() - sizeof(length)) {
    return Damaged(name, "is cut short, or is not a safetensors file");
  }
  const std::string_view data = content.substr(sizeof(length) + length);
  const auto read = [&](const Json& header) -> absl::StatusOr<Tensors> {
    Tensors tensors;
    for (const auto& [key, entry] : header.get_ref<const Json::object_t&>()) {
      if (key == "__metadata__") continue;
      const auto [type, size] = TypeAndSize(entry.at("dtype"));
      const Shape shape = entry.at("shape");
      const uint64_t begin = entry.at("data_offsets").at(0);
      const uint64_t end = entry.at("data_offsets").at(1);
      const double bytes = size * CountOf(shape);
      if (end > data.size()) {
        return Damaged(name, absl::StrCat("is cut short, inside ", Quote(key)));
      }
      if (begin > end ||
          (type != Type::kOther && bytes != static_cast<double>(end - begin))) {
        return Damaged(name, absl::StrCat("the offsets of ", Quote(key),
                                          " do not fit its shape"));
      }
      tensors[key] = {type, shape, data.substr(begin, end - begin)};
    }
    RETURN_IF_ERROR(AttachAllScales(name, header, tensors));
    return tensors;
  };
  return ReadJson(name, content.substr(sizeof(length), length), read);
}

}  // namespace rankfold
