#ifndef RANKFOLD_CORE_PRETRAINED_PRETRAINED_H_
#define RANKFOLD_CORE_PRETRAINED_PRETRAINED_H_

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/mapped_file.h"
#include "core/families/config.h"
#include "core/pretrained/safetensors.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// A model that a job starts from. Its weights are mapped, not read.
class Pretrained {
 public:
  // By their names within the model, such as "config.json".
  using Files = std::map<std::string, std::filesystem::path>;

  // `name` is the user's name for the model, which errors use.
  static absl::StatusOr<Pretrained> Open(const std::string& name, Files files);

  // The same without the weights, which it neither needs nor finds.
  static absl::StatusOr<Pretrained> OpenSettings(const std::string& name,
                                                 Files files);

  // Whether the layer is stored as cores with these modes and none is empty, so
  // that its matrix need not be formed. A table may have grown.
  bool HasModesOf(const v1::LayerPlan& layer) const;

  // Whether an embedding is stored as a narrow table times one matrix.
  bool HasPlainTable() const;

  // By Rankfold's name, whichever of its spellings the files use. May be null.
  const StoredTensor* Find(const std::string& name) const;

  // What an adapter adds to a matrix of its base: up * down, as (outputs,
  // inputs). Find gives the base's matrix alone.
  struct Change {
    const StoredTensor& up;
    const StoredTensor& down;
  };
  std::optional<Change> ChangeOf(const std::string& name) const;

  // Those in an adapter's own file. Empty for any other model.
  const std::vector<std::string>& adapter_tensors() const {
    return adapter_tensors_;
  }

  // An error unless the model has such a tensor, in a format that can be read.
  absl::Status Check(const std::string& name, const Shape& shape) const;

  // An error if it has a tensor that is neither one of `known` nor a part of
  // one of transformers' usual heads.
  absl::Status CheckNoOtherTensors(const std::vector<std::string>& known) const;

  // An error of `model.pretrained`, in which `problem` follows the name.
  absl::Status Fault(std::string_view problem) const;

  const std::string& name() const { return name_; }
  const Files& files() const { return files_; }
  const StoredConfig& config() const { return config_; }
  const std::map<std::string, v1::LayerPlan>& tensorised() const {
    return config_.tensorised;
  }

 private:
  // The files whose names start with `prefix`. Returns whether there are any.
  absl::StatusOr<bool> MapWeights(std::string_view prefix);
  absl::Status CheckChange(const std::string& name, const Shape& shape) const;

  std::string name_;
  Files files_;
  StoredConfig config_;
  std::vector<MappedFile> weights_;
  std::map<std::string, StoredTensor> tensors_;
  std::vector<std::string> adapter_tensors_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PRETRAINED_PRETRAINED_H_
