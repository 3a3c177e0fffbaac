#include "server/store/unknown_files.h"

#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/files.h"
#include "common/hashed_file.h"
#include "common/json_file.h"
#include "common/status.h"
#include "server/store/file_store.h"
#include "server/store/schema.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;

// The files that a job's result.json lists. Nothing for any other file.
std::set<std::string> FilesOfResult(const fs::path& path) {
  constexpr int64_t kLargestResult = 4 << 20;
  std::set<std::string> listed;
  if (SizeOrZero(path) > kLargestResult) return listed;
  const std::string text = ReadFile(path, kLargestResult).value_or("");
  if (!text.starts_with('{')) return listed;
  const Json result = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!result.contains("job_id") || !result.contains("files")) return listed;
  for (const Json& file : result["files"]) {
    if (file.contains("sha256") && file["sha256"].is_string()) {
      listed.insert(file["sha256"].get<std::string>());
    }
  }
  return listed;
}

}  // namespace

absl::Status CheckDatabaseBelongsToFiles(const fs::path& root) {
  const size_t count = HashesIn(root / "files").size();
  if (count == 0) return absl::OkStatus();
  const fs::path database = root / kDatabaseFile;
  const absl::StatusOr<bool> used = HasBeenUsed(database);
  if (used.value_or(false)) return absl::OkStatus();
  // A fault of the machine says nothing about the database.
  if (!used.ok() && !absl::IsDataLoss(used.status())) return used.status();
  return absl::DataLossError(absl::StrCat(
      database.native(), " is ",
      used.ok() ? "missing, empty or newly created" : "damaged", ", but ",
      (root / "files").native(), " holds ", count,
      " stored files, which may be models. Nothing was changed. Restore "
      "rankfold.db from a backup, or choose an empty --state-dir to start "
      "without them"));
}

absl::Status ProtectUnknownFiles(const fs::path& root, JobStore& jobs) {
  ASSIGN_OR_RETURN(const std::set<std::string> known, jobs.KnownFiles());
  std::set<std::string> unknown;
  for (const std::string& sha256 : HashesIn(root / "files")) {
    if (known.contains(sha256)) continue;
    unknown.insert(sha256);
    // A newer model may share its tokenizer with a job that the database does
    // know, and must outlive that job.
    unknown.merge(FilesOfResult(root / "files" / sha256));
  }
  return unknown.empty() ? absl::OkStatus() : jobs.Protect(unknown);
}

}  // namespace rankfold
