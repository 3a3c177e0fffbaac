#include "core/train/checkpoint.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/mapped_file.h"
#include "common/status.h"

namespace rankfold {
namespace {

// Version 1 has no phases, and so reads as the first phase of a job.
constexpr int64_t kFormatVersion = 2;
constexpr std::string_view kOutputs = "outputs/";
constexpr std::array<char, 8> kMagic = {'R', 'F', 'O', 'L', 'D', 'C', 'K', 'P'};

struct Preamble {
  std::array<char, 8> magic = kMagic;
  int64_t version = kFormatVersion;
  uint64_t header_bytes = 0;
};

struct Type {
  std::string_view name;
  at::ScalarType type;
};

constexpr std::array<Type, 9> kTypes = {{{"F64", at::kDouble},
                                         {"F32", at::kFloat},
                                         {"BF16", at::kBFloat16},
                                         {"F8_E4M3", at::kFloat8_e4m3fn},
                                         {"I64", at::kLong},
                                         {"I32", at::kInt},
                                         {"I16", at::kShort},
                                         {"U8", at::kByte},
                                         {"BOOL", at::kBool}}};

// The zeros that follow a part of `bytes` bytes.
std::string_view PaddingAfter(size_t bytes) {
  static constexpr std::array<char, 8> kZeros{};
  return {kZeros.data(), -bytes % kZeros.size()};
}

absl::Status WriteTensor(const at::Tensor& tensor, Host::Append append) {
  const at::Tensor flat = tensor.detach().reshape({-1});
  // In pieces, so that a GPU's tensor needs little of the host's memory.
  const int64_t piece = static_cast<int64_t>(kChunkBytes) / flat.element_size();
  for (int64_t begin = 0; begin < flat.numel(); begin += piece) {
    const at::Tensor part =
        flat.slice(0, begin, begin + piece).cpu().contiguous();
    RETURN_IF_ERROR(append(
        {static_cast<const char*>(part.const_data_ptr()), part.nbytes()}));
  }
  return append(PaddingAfter(flat.nbytes()));
}

absl::Status Damaged() {
  return Error(
      absl::StatusCode::kDataLoss, "CHECKPOINT_DAMAGED",
      "the checkpoint cannot be read; submit the job again under a new id");
}

// Takes the tensor off the front of `bytes`.
absl::StatusOr<at::Tensor> ReadTensor(
    const internal::CheckpointHeader::Tensor& entry, std::string_view& bytes) {
  const auto type = std::ranges::find(kTypes, entry.type(), &Type::name);
  if (type == kTypes.end()) return Damaged();
  size_t size = c10::elementSize(type->type);
  for (const int64_t axis : entry.shape()) {
    if (axis < 0 || __builtin_mul_overflow(size, axis, &size)) return Damaged();
  }
  if (size > bytes.size() || size + PaddingAfter(size).size() > bytes.size()) {
    return Damaged();
  }
  at::Tensor tensor = at::from_blob(
      const_cast<char*>(bytes.data()),
      std::vector<int64_t>(entry.shape().begin(), entry.shape().end()),
      type->type);
  bytes.remove_prefix(size + PaddingAfter(size).size());
  return tensor;
}

}  // namespace

absl::Status WriteCheckpoint(const JobState& state, Host::Append append) {
  NamedTensors tensors = state.learner.tensors;
  for (const auto& [output, own] : state.outputs) {
    for (const auto& [name, tensor] : own) {
      tensors[absl::StrCat(kOutputs, output, "/", name)] = tensor;
    }
  }
  internal::CheckpointHeader header = state.header;
  header.clear_tensors();
  for (const auto& [name, tensor] : tensors) {
    const auto type =
        std::ranges::find(kTypes, tensor.scalar_type(), &Type::type);
    if (type == kTypes.end()) {
      return absl::InternalError("a checkpoint cannot hold the type of " +
                                 name);
    }
    internal::CheckpointHeader::Tensor& entry = *header.add_tensors();
    entry.set_name(name);
    entry.set_type(type->name);
    entry.mutable_shape()->Assign(tensor.sizes().begin(), tensor.sizes().end());
  }
  *header.mutable_numbers() = {state.learner.numbers.begin(),
                               state.learner.numbers.end()};
  const std::string text = header.SerializeAsString();
  const Preamble preamble{.header_bytes = text.size()};
  RETURN_IF_ERROR(
      append({reinterpret_cast<const char*>(&preamble), sizeof(preamble)}));
  RETURN_IF_ERROR(append(text));
  RETURN_IF_ERROR(append(PaddingAfter(text.size())));
  for (const auto& [name, tensor] : tensors) {
    RETURN_IF_ERROR(WriteTensor(tensor, append));
  }
  return absl::OkStatus();
}

absl::StatusOr<JobState> ReadCheckpoint(std::string_view bytes) {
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
  JobState saved;
  if (preamble.header_bytes > bytes.size() ||
      !saved.header.ParseFromString(bytes.substr(0, preamble.header_bytes))) {
    return Damaged();
  }
  bytes.remove_prefix(preamble.header_bytes +
                      PaddingAfter(preamble.header_bytes).size());
  for (const auto& entry : saved.header.tensors()) {
    ASSIGN_OR_RETURN(const at::Tensor tensor, ReadTensor(entry, bytes));
    std::string_view name = entry.name();
    if (absl::ConsumePrefix(&name, kOutputs)) {
      const std::pair<std::string, std::string> parts =
          absl::StrSplit(name, absl::MaxSplits('/', 1));
      saved.outputs[parts.first][parts.second] = tensor.clone();
    } else {
      saved.learner.tensors[entry.name()] = tensor;
    }
  }
  if (!bytes.empty()) return Damaged();
  saved.learner.numbers = {saved.header.numbers().begin(),
                           saved.header.numbers().end()};
  return saved;
}

absl::StatusOr<JobState> OpenCheckpoint(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(MappedFile mapped, MappedFile::Open(path));
  const auto file = std::make_shared<MappedFile>(std::move(mapped));
  ASSIGN_OR_RETURN(JobState saved, ReadCheckpoint(file->bytes()));
  saved.storage = file;
  return saved;
}

}  // namespace rankfold
