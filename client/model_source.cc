#include "client/model_source.h"

#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/json_file.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;
using Files = ModelFiles;
using Check = absl::FunctionRef<absl::Status(const Files&)>;
using Found = absl::StatusOr<std::optional<fs::path>>;
using Getter = absl::FunctionRef<Found(const std::string&)>;

absl::StatusOr<std::set<std::string>> Shards(const std::string& model,
                                             Getter get) {
  constexpr char kIndex[] = "model.safetensors.index.json";
  std::set<std::string> shards;
  ASSIGN_OR_RETURN(const std::optional<fs::path> index, get(kIndex));
  if (!index) return shards;
  ASSIGN_OR_RETURN(const std::string text, ReadFile(*index, 16 << 20));
  RETURN_IF_ERROR(
      ReadJson(absl::StrCat(model, "/", kIndex), text, [&](const Json& json) {
        for (const Json& shard : json.at("weight_map")) {
          shards.insert(shard.get<std::string>());
        }
        return absl::OkStatus();
      }));
  return shards;
}

// The server says which files are missing.
absl::StatusOr<Files> Collect(const std::string& model, Check check,
                              Getter get) {
  Files files;
  const auto add = [&](const std::string& name) -> absl::Status {
    if (!IsModelFile(name)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::optional<fs::path> path, get(name));
    if (path) files[name] = *path;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(add("config.json"));
  RETURN_IF_ERROR(add(kPoolingFile));
  for (const char* name : kPreprocessingFiles) RETURN_IF_ERROR(add(name));
  RETURN_IF_ERROR(add(kAdapterFile));
  if (!files.empty()) RETURN_IF_ERROR(check(files));
  RETURN_IF_ERROR(add("model.safetensors"));
  if (files.contains("model.safetensors")) return files;
  ASSIGN_OR_RETURN(const std::set<std::string> shards, Shards(model, get));
  for (const std::string& shard : shards) RETURN_IF_ERROR(add(shard));
  return files;
}

// Such a name may be private, and is not for the hub's eyes.
bool LooksLikePath(const std::string& model, const fs::path& directory) {
  if (absl::StrContains(model, '@')) return false;
  std::error_code ignored;
  if (fs::exists(directory / *fs::path(model).begin(), ignored)) return true;
  std::vector<std::string> models;
  for (const auto& entry : fs::directory_iterator(directory / ".", ignored)) {
    if (fs::exists(entry.path() / "config.json", ignored)) {
      models.push_back(entry.path().filename());
    }
  }
  return Nearest(model, models) != nullptr;
}

}  // namespace

absl::StatusOr<Files> FindModelFiles(const std::string& model,
                                     const fs::path& directory,
                                     const Notify& notify, Check check) {
  const fs::path folder = directory / model;
  std::error_code ignored;
  if (fs::is_directory(folder, ignored)) {
    return Collect(model, check, [&](const std::string& name) -> Found {
      if (!fs::exists(folder / name, ignored)) return std::nullopt;
      return folder / name;
    });
  }
  if (!HubModel::IsName(model) || LooksLikePath(model, directory)) {
    return FieldError(
        "model.pretrained",
        absl::StrCat(Printable(folder.native(), 300),
                     " is not a folder; give a model's folder, job:ID, or a "
                     "Hugging Face name, with @main after one that looks like "
                     "a path here"),
        "MODEL_NOT_FOUND");
  }
  ASSIGN_OR_RETURN(const HubModel hub, HubModel::Open(model, notify));
  return Collect(model, check,
                 [&](const std::string& name) { return hub.Get(name); });
}

}  // namespace rankfold
