#include "core/train/checkpoint.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/files.h"
#include "common/mapped_file.h"
#include "common/status.h"
#include "core/train/checkpoint_layout.h"

namespace rankfold {
namespace {

constexpr std::string_view kOutputs = "outputs/";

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

at::Tensor TensorOf(const internal::CheckpointHeader::Tensor& entry,
                    std::string_view bytes) {
  return at::from_blob(
      const_cast<char*>(bytes.data()),
      std::vector<int64_t>(entry.shape().begin(), entry.shape().end()),
      std::ranges::find(kTypes, entry.type(), &Type::name)->type);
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
  RETURN_IF_ERROR(append(CheckpointStart(header)));
  for (const auto& [name, tensor] : tensors) {
    RETURN_IF_ERROR(WriteTensor(tensor, append));
  }
  return absl::OkStatus();
}

absl::StatusOr<JobState> ReadCheckpoint(std::string_view bytes) {
  ASSIGN_OR_RETURN(CheckpointParts parts, SplitCheckpoint(bytes));
  JobState saved{.header = std::move(parts.header)};
  for (int i = 0; i < saved.header.tensors_size(); ++i) {
    const auto& entry = saved.header.tensors(i);
    const at::Tensor tensor = TensorOf(entry, parts.tensors[i]);
    std::string_view name = entry.name();
    if (absl::ConsumePrefix(&name, kOutputs)) {
      const std::pair<std::string, std::string> names =
          absl::StrSplit(name, absl::MaxSplits('/', 1));
      saved.outputs[names.first][names.second] = tensor.clone();
    } else {
      saved.learner.tensors[entry.name()] = tensor;
    }
  }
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
