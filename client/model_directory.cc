#include "client/model_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/output_file.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/json.h"
#include "common/json_file.h"
#include "common/sha256.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;

// Present while one model's files are being swapped for another's. It holds
// the new files' hashes.
constexpr char kSwapMarker[] = ".rankfold-incomplete";
constexpr char kStagingPrefix[] = ".rankfold-download-";
constexpr char kCardFile[] = "README.md";
constexpr char kWeightsFile[] = "model.safetensors";

// What a result.json says of the files beside it.
struct Manifest {
  bool HasModel() const {
    return files.contains(kWeightsFile) || files.contains(kOnnxFile) ||
           files.contains(kPeftWeightsFile);
  }

  std::string job_id;
  // The hashes, by name.
  std::map<std::string, std::string> files;
  std::string card;
};

absl::Status BadDirectory(std::string_view problem) {
  return Error(absl::StatusCode::kInvalidArgument, "INVALID_OUTPUT",
               absl::StrCat(problem, "; choose another --out"));
}

absl::Status CheckWritable(const fs::path& directory) {
  if (directory.empty()) return BadDirectory("the directory's name is empty");
  std::error_code ignored;
  fs::path existing = fs::absolute(directory, ignored);
  while (!fs::exists(existing, ignored) && existing.has_relative_path()) {
    existing = existing.parent_path();
  }
  const auto probe = ScratchDirectory::Create(existing, ".rankfold-probe-");
  return probe.ok() ? absl::OkStatus() : BadDirectory(probe.status().message());
}

Manifest ManifestOf(const v1::Result& result) {
  Manifest manifest{.job_id = result.job_id(), .card = result.model_card()};
  for (const auto& [name, file] : result.files()) {
    manifest.files[name] = file.sha256();
  }
  return manifest;
}

// Empty if the directory has no result.json of Rankfold's.
Manifest ReadManifest(const fs::path& directory) {
  const fs::path path = directory / kResultFile;
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return {};
  const auto read = [](const Json& result) -> absl::StatusOr<Manifest> {
    if (!result.contains("dense_parameters")) return Manifest();
    Manifest manifest{.job_id = ValueOr<std::string>(result, "job_id", ""),
                      .card = ValueOr<std::string>(result, "model_card", "")};
    for (const auto& [name, file] : result.at("files").items()) {
      manifest.files[name] = file.at("sha256").get<std::string>();
    }
    return manifest;
  };
  return ReadJson("", ReadFile(path, 16 << 20).value_or(""), read)
      .value_or(Manifest());
}

// The names that a download replaces or removes, with result.json first.
std::vector<std::string> AffectedNames(const Manifest& earlier,
                                       const Manifest& incoming) {
  std::set<std::string> names;
  for (const auto& [name, sha256] : incoming.files) names.insert(name);
  // An earlier model's tokenizer must not stay beside one of another kind.
  if (incoming.HasModel()) {
    names.insert({"config.json", kWeightsFile});
    names.insert(kPreprocessingFiles.begin(), kPreprocessingFiles.end());
  }
  for (const char* name :
       {kPredictionsFile, kOnnxFile, kPeftWeightsFile, kAdapterFile}) {
    if (earlier.files.contains(name)) names.insert(name);
  }
  std::vector<std::string> ordered = {kResultFile};
  ordered.insert(ordered.end(), names.begin(), names.end());
  return ordered;
}

// The hashes of what an interrupted swap has left, which is no whole model.
std::string Leftovers(const fs::path& directory) {
  std::error_code ignored;
  if (fs::exists(directory / kResultFile, ignored)) return "";
  return ReadFile(directory / kSwapMarker, 1 << 20).value_or("");
}

// `result_sha256` is that of the incoming result.json, once it has come.
absl::Status CheckNothingIsLost(const ModelDirectory& directory,
                                const Manifest& incoming,
                                const std::string& result_sha256 = "") {
  const Manifest earlier = ReadManifest(directory.path);
  if (earlier.HasModel() && !incoming.HasModel()) {
    return BadDirectory(
        "the job has no model, and its files would replace one");
  }
  const std::string leftovers = Leftovers(directory.path);
  const auto is_same = [&](const std::string& name, const std::string& sha256) {
    if (name != kResultFile) {
      const auto found = incoming.files.find(name);
      return (found != incoming.files.end() && found->second == sha256) ||
             absl::StrContains(leftovers, sha256);
    }
    // Two jobs that made the same model differ in their ids and timings.
    return earlier.files == incoming.files &&
           (earlier.job_id != incoming.job_id || result_sha256.empty() ||
            result_sha256 == sha256);
  };
  for (const std::string& name : AffectedNames(earlier, incoming)) {
    const fs::path path = directory.path / name;
    std::error_code ignored;
    const fs::file_status status = fs::symlink_status(path, ignored);
    if (!fs::exists(status)) continue;
    if (fs::is_directory(status)) {
      return BadDirectory(absl::StrCat(Printable(path.native(), 300),
                                       " is a folder, where a file must go"));
    }
    if (directory.overwrite) continue;
    if (!fs::is_regular_file(path, ignored)) return OutputExists(path);
    const absl::StatusOr<std::string> sha256 = Sha256OfFile(path);
    if (!sha256.ok() || !is_same(name, *sha256)) return OutputExists(path);
  }
  return absl::OkStatus();
}

void RemoveOtherDownloads(const fs::path& directory, const fs::path& own) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(directory, ignored)) {
    if (entry.path() != own &&
        entry.path().filename().native().starts_with(kStagingPrefix)) {
      fs::remove_all(entry.path(), ignored);
    }
  }
}

// The id may have gone to another job between two files.
absl::Status CheckOneJob(const fs::path& staging, const Manifest& incoming) {
  bool same = ReadManifest(staging).files == incoming.files;
  for (const auto& [name, sha256] : incoming.files) {
    same &= Sha256OfFile(staging / name).value_or("") == sha256;
  }
  if (same) return absl::OkStatus();
  return Error(
      absl::StatusCode::kAborted, "CHECKSUM_MISMATCH",
      absl::StrCat("job ", incoming.job_id,
                   " was replaced during the download; download it again"));
}

// A README.md that is the user's own, or has been edited, stays.
absl::Status RemoveCard(const fs::path& directory, const Manifest& earlier) {
  const fs::path path = directory / kCardFile;
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) {
    return absl::OkStatus();
  }
  const std::string written =
      earlier.card.empty() ? Leftovers(directory) : Sha256Of(earlier.card);
  if (const absl::StatusOr<std::string> sha256 = Sha256OfFile(path);
      sha256.ok() && absl::StrContains(written, *sha256) &&
      unlink(path.c_str()) != 0) {
    return FileError("replace", path);
  }
  return absl::OkStatus();
}

absl::Status AddCard(const fs::path& staging, const fs::path& directory,
                     const Manifest& incoming) {
  if (std::error_code ignored;
      incoming.card.empty() ||
      fs::exists(fs::symlink_status(directory / kCardFile, ignored))) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(WriteFile(staging / kCardFile, incoming.card));
  return Rename(staging / kCardFile, directory / kCardFile);
}

// `names` ends with result.json, which so goes first and comes last.
absl::Status Swap(const fs::path& staging, const ModelDirectory& target,
                  const Manifest& incoming,
                  const std::vector<std::string>& names) {
  const fs::path& directory = target.path;
  // Again, because a file may have appeared during the download.
  ASSIGN_OR_RETURN(const std::string result_sha256,
                   Sha256OfFile(staging / kResultFile));
  RETURN_IF_ERROR(CheckNothingIsLost(target, incoming, result_sha256));
  std::string hashes = Leftovers(directory);
  for (const auto& [name, sha256] : incoming.files) {
    absl::StrAppend(&hashes, sha256, "\n");
  }
  if (!incoming.card.empty()) {
    absl::StrAppend(&hashes, Sha256Of(incoming.card), "\n");
  }
  RETURN_IF_ERROR(WriteFile(directory / kSwapMarker, hashes));
  const Manifest earlier = ReadManifest(directory);
  RETURN_IF_ERROR(RemoveCard(directory, earlier));
  for (const std::string& name : AffectedNames(earlier, incoming)) {
    if (unlink((directory / name).c_str()) != 0 && errno != ENOENT) {
      return FileError("replace", directory / name);
    }
  }
  RETURN_IF_ERROR(SyncDirectory(directory));
  for (const std::string& name : names) {
    if (name == kResultFile) {
      RETURN_IF_ERROR(AddCard(staging, directory, incoming));
    }
    RETURN_IF_ERROR(Rename(staging / name, directory / name));
  }
  unlink((directory / kSwapMarker).c_str());
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckAgainstResult(const fs::path& directory,
                                const std::string& name,
                                const std::string& sha256) {
  const Manifest manifest = ReadManifest(directory);
  const auto found = manifest.files.find(name);
  if (found == manifest.files.end() || found->second == sha256) {
    return absl::OkStatus();
  }
  return absl::DataLossError(absl::StrCat(
      Printable((directory / name).native(), 300),
      " does not have the hash that result.json gives; download the model "
      "again or, if you have edited it, delete result.json"));
}

absl::Status CheckModelDirectory(const ModelDirectory& directory,
                                 const v1::Result* result) {
  RETURN_IF_ERROR(CheckWritable(directory.path));
  // No existing file is the same as that of a model yet to be made.
  const Manifest unknown{.files = {{kWeightsFile, ""}}};
  return CheckNothingIsLost(directory,
                            result == nullptr ? unknown : ManifestOf(*result));
}

absl::Status SaveModel(const v1::Result& result, Client::Fetch fetch,
                       const ModelDirectory& target) {
  const fs::path& directory = target.path;
  std::vector<std::string> names;
  for (const auto& [name, file] : result.files()) {
    if (name.empty() || name.starts_with('.') || absl::StrContains(name, '/')) {
      return absl::DataLossError(
          absl::StrCat("the server names an unsafe file, ", Quote(name)));
    }
    names.push_back(name);
  }
  std::ranges::sort(names);
  names.emplace_back(kResultFile);
  RETURN_IF_ERROR(CheckWritable(directory));
  RETURN_IF_ERROR(CreateDirectories(directory));
  ASSIGN_OR_RETURN(const Descriptor lock,
                   Descriptor::Open(directory, O_RDONLY | O_DIRECTORY));
  // One download at a time. Where a network file system cannot lock, each has
  // a place of its own, and none goes on from another.
  const bool locked = flock(lock.number(), LOCK_EX) == 0;
  const fs::path staging =
      directory /
      (kStagingPrefix +
       (locked ? Sha256Of(StableBytes(result)).substr(0, 12) : RandomHex(6)));
  const Manifest incoming = ManifestOf(result);
  RETURN_IF_ERROR(CheckNothingIsLost(target, incoming));
  if (locked) RemoveOtherDownloads(directory, staging);
  absl::Status status = CreateDirectories(staging);
  for (const std::string& name : names) {
    if (status.ok()) {
      status = fetch(name, staging / name);
    }
  }
  if (status.ok()) status = CheckOneJob(staging, incoming);
  if (status.ok()) status = Swap(staging, target, incoming, names);
  if (std::error_code ignored; !locked || !absl::IsUnavailable(status)) {
    fs::remove_all(staging, ignored);
  }
  return status;
}

absl::Status CheckBaseIsKept(const v1::Plan& plan, const fs::path& directory) {
  const std::string& base = plan.adapter().base().name();
  if (std::error_code ignored;
      !base.starts_with('/') || !fs::equivalent(base, directory, ignored)) {
    return absl::OkStatus();
  }
  return BadDirectory(
      "the adapter would replace its own base, without which it is of no use");
}

absl::Status DownloadModel(Client& client, const v1::Job& job,
                           const ModelDirectory& directory) {
  RETURN_IF_ERROR(CheckBaseIsKept(job.plan(), directory.path));
  return SaveModel(
      job.result(),
      [&](const std::string& name, const fs::path& path) {
        return client.Download(job.job_id(), name, path);
      },
      directory);
}

}  // namespace rankfold
