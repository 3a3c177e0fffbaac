#include "core/pretrained/safetensors.h"

#include <cstring>

#include "common/json_file.h"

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
      // As a double, the product cannot overflow into a match.
      double bytes = size;
      for (const int64_t axis : shape) {
        bytes *= axis < 0 ? NAN : static_cast<double>(axis);
      }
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
    return tensors;
  };
  return ReadJson(name, content.substr(sizeof(length), length), read);
}

}  // namespace rankfold
