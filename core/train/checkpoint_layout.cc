#include "core/train/checkpoint_layout.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/status.h"

namespace rankfold {
namespace {

// Version 1 has no phases, and so reads as the first phase of a job.
constexpr int64_t kFormatVersion = 2;
constexpr std::array<char, 8> kMagic = {'R', 'F', 'O', 'L', 'D', 'C', 'K', 'P'};

struct Preamble {
  std::array<char, 8> magic = kMagic;
  int64_t version = kFormatVersion;
  uint64_t header_bytes = 0;
};

struct TypeSize {
  std::string_view name;
  int64_t bytes;
};

constexpr std::array<TypeSize, 9> kTypeSizes = {{{"F64", 8},
                                                 {"F32", 4},
                                                 {"BF16", 2},
                                                 {"F8_E4M3", 1},
                                                 {"I64", 8},
                                                 {"I32", 4},
                                                 {"I16", 2},
                                                 {"U8", 1},
                                                 {"BOOL", 1}}};

absl::Status Damaged() {
  return Error(
      absl::StatusCode::kDataLoss, "CHECKPOINT_DAMAGED",
      "the checkpoint cannot be read; submit the job again under a new id");
}

// Takes the tensor off the front of `bytes`, whose length is a multiple of 8.
absl::StatusOr<std::string_view> TakeTensor(
    const internal::CheckpointHeader::Tensor& entry, std::string_view& bytes) {
  const auto type =
      std::ranges::find(kTypeSizes, entry.type(), &TypeSize::name);
  if (type == kTypeSizes.end()) return Damaged();
  // The strides of an empty tensor must not overflow either.
  int64_t extent = type->bytes;
  for (const int64_t axis : entry.shape()) {
    if (axis < 0 ||
        __builtin_mul_overflow(extent, std::max<int64_t>(axis, 1), &extent)) {
      return Damaged();
    }
  }
  const size_t size = std::ranges::count(entry.shape(), 0) > 0 ? 0 : extent;
  if (size > bytes.size()) return Damaged();
  const std::string_view tensor = bytes.substr(0, size);
  bytes.remove_prefix(size + PaddingAfter(size).size());
  return tensor;
}

}  // namespace

std::string CheckpointStart(const internal::CheckpointHeader& header) {
  const std::string text = header.SerializeAsString();
  const Preamble preamble{.header_bytes = text.size()};
  return absl::StrCat(std::string_view(reinterpret_cast<const char*>(&preamble),
                                       sizeof(preamble)),
                      text, PaddingAfter(text.size()));
}

std::string_view PaddingAfter(size_t bytes) {
  static constexpr std::array<char, 8> kZeros{};
  return {kZeros.data(), -bytes % kZeros.size()};
}

absl::StatusOr<CheckpointParts> SplitCheckpoint(std::string_view bytes) {
  Preamble preamble;
  if (bytes.size() < sizeof(preamble) || bytes.size() % 8 != 0) {
    return Damaged();
  }
  std::memcpy(static_cast<void*>(&preamble), bytes.data(), sizeof(preamble));
  bytes.remove_prefix(sizeof(preamble));
  if (preamble.magic != kMagic) return Damaged();
  if (preamble.version > kFormatVersion) {
    return Error(absl::StatusCode::kFailedPrecondition, "CHECKPOINT_TOO_NEW",
                 absl::StrCat("the checkpoint has format ", preamble.version,
                              ", and this worker knows only those up to ",
                              kFormatVersion, "; run a newer one"));
  }
  CheckpointParts parts;
  if (preamble.header_bytes > bytes.size() ||
      !parts.header.ParseFromString(bytes.substr(0, preamble.header_bytes))) {
    return Damaged();
  }
  bytes.remove_prefix(preamble.header_bytes +
                      PaddingAfter(preamble.header_bytes).size());
  for (const auto& entry : parts.header.tensors()) {
    ASSIGN_OR_RETURN(parts.tensors.emplace_back(), TakeTensor(entry, bytes));
  }
  if (!bytes.empty()) return Damaged();
  return parts;
}

}  // namespace rankfold
