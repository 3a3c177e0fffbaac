#include "server/store/schema.h"

#include <array>
#include <cstdint>
#include <fstream>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/hashed_file.h"
#include "common/job_states.h"
#include "common/spec_files.h"
#include "common/status.h"

namespace rankfold {
namespace {

constexpr int kOldestFormat = 2;

// A new database starts in the oldest format, and is migrated like any other.
constexpr char kOldestSchema[] = R"sql(
CREATE TABLE jobs (
  number INTEGER PRIMARY KEY AUTOINCREMENT,
  id TEXT NOT NULL UNIQUE,
  state INTEGER NOT NULL,
  record BLOB NOT NULL,
  owner TEXT NOT NULL DEFAULT '',
  end_seconds INTEGER NOT NULL DEFAULT 0);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE INDEX jobs_in_brief ON jobs (number, id, state, owner, end_seconds);
CREATE TABLE events (
  job_id TEXT NOT NULL,
  sequence INTEGER NOT NULL,
  event BLOB NOT NULL,
  PRIMARY KEY (job_id, sequence));
CREATE TABLE labels (
  job_id TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL,
  PRIMARY KEY (job_id, key)) WITHOUT ROWID;
CREATE TABLE uses (
  job_id TEXT NOT NULL, sha256 TEXT NOT NULL,
  PRIMARY KEY (job_id, sha256)) WITHOUT ROWID;
CREATE INDEX uses_by_file ON uses (sha256);
CREATE TABLE uploaders (
  sha256 TEXT NOT NULL, owner TEXT NOT NULL,
  PRIMARY KEY (sha256, owner)) WITHOUT ROWID;
)sql";

// Each entry leads to the next format, from the oldest on. Add to the end, and
// never change one.
constexpr std::array<const char*, kStateFormatVersion - kOldestFormat>
    kMigrations = {R"sql(
CREATE TABLE unreferenced_files (sha256 TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE protected_files (sha256 TEXT PRIMARY KEY) WITHOUT ROWID;
INSERT INTO unreferenced_files
  SELECT sha256 FROM uploaders EXCEPT SELECT sha256 FROM uses;
)sql"};

// 0 is that of an empty database.
absl::Status CheckVersion(int64_t version, const std::filesystem::path& path) {
  if (version == 0 ||
      (version >= kOldestFormat && version <= kStateFormatVersion)) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrCat(
      path.native(), " has format ", version, ", and this server knows only ",
      kOldestFormat, " to ", kStateFormatVersion, "; ",
      version > kStateFormatVersion ? "run a newer rankfold-server"
                                    : "choose an empty --state-dir"));
}

std::set<std::string> FilesNeededBy(const JobRecord& record) {
  const v1::Job& job = record.job();
  std::set<std::string> files = {record.result_file().sha256()};
  for (const auto& [name, file] : job.result().files()) {
    files.insert(file.sha256());
  }
  for (const v1::Checkpoint& saved : record.checkpoints()) {
    files.insert(saved.file().sha256());
  }
  for (const v1::Checkpoint& kept : job.kept_checkpoints()) {
    files.insert(kept.file().sha256());
    // It has the tokenizer, and the rows for an extension.
    files.insert(record.corpus_sha256());
  }
  if (job.state() != v1::Job::STATE_SUCCEEDED) {
    // It runs, or can be resumed.
    files.insert(record.corpus_sha256());
    for (const auto& [name, sha256] : job.inputs()) files.insert(sha256);
  }
  if (job.state() != v1::Job::STATE_SUCCEEDED || job.plan().has_adapter()) {
    for (const auto& [name, sha256] : record.pretrained()) files.insert(sha256);
  }
  // Some are absent, and an input in a data root is not stored.
  std::erase_if(files, [](const std::string& file) {
    return file.empty() || file.starts_with(kFileReference);
  });
  return files;
}

}  // namespace

absl::Status CheckFormat(const std::filesystem::path& path) {
  // SQLite's header has user_version at byte 60, high byte first.
  std::array<char, 64> header{};
  std::ifstream(path, std::ios::binary).read(header.data(), header.size());
  if (!std::string_view(header.data(), header.size())
           .starts_with("SQLite format 3")) {
    return absl::OkStatus();
  }
  int64_t version = 0;
  for (size_t at = 60; at < header.size(); ++at) {
    version = version << 8 | static_cast<uint8_t>(header[at]);
  }
  return CheckVersion(version, path);
}

absl::StatusOr<bool> HasBeenUsed(const std::filesystem::path& path) {
  // SQLite would delete the write-ahead log of an empty file.
  if (SizeOrZero(path) == 0) return false;
  ASSIGN_OR_RETURN(Database database, Database::OpenReadOnly(path));
  ASSIGN_OR_RETURN(const int64_t version,
                   database.QueryInteger("PRAGMA user_version"));
  RETURN_IF_ERROR(CheckVersion(version, path));
  if (version == 0) return false;
  // The first has a row from the first job on. Format 2 lacks the last two.
  for (const char* table : {"sqlite_sequence", "uploaders",
                            "unreferenced_files", "protected_files"}) {
    ASSIGN_OR_RETURN(
        const auto found,
        database.Query("SELECT 1 FROM sqlite_schema WHERE name = ?", {table}));
    if (found.empty()) continue;
    ASSIGN_OR_RETURN(
        const auto rows,
        database.Query(
            absl::StrCat("SELECT 1 FROM ", table, " LIMIT 1").c_str()));
    if (!rows.empty()) return true;
  }
  return false;
}

absl::Status Migrate(Database& database, const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const int64_t version,
                   database.QueryInteger("PRAGMA user_version"));
  RETURN_IF_ERROR(CheckVersion(version, path));
  // So that deleting gives space back. Only a new database can choose it.
  if (version == 0) {
    RETURN_IF_ERROR(database.Execute("PRAGMA auto_vacuum = INCREMENTAL"));
  }
  RETURN_IF_ERROR(
      database.Execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
                       "PRAGMA journal_size_limit = 8388608"));
  if (version == kStateFormatVersion) return absl::OkStatus();
  RETURN_IF_ERROR(database.InTransaction([&] {
    if (version == 0) RETURN_IF_ERROR(database.Execute(kOldestSchema));
    for (int64_t from = version == 0 ? kOldestFormat : version;
         from < kStateFormatVersion; ++from) {
      RETURN_IF_ERROR(database.Execute(kMigrations[from - kOldestFormat]));
    }
    return database.Execute(
        absl::StrCat("PRAGMA user_version = ", kStateFormatVersion).c_str());
  }));
  // Moves the version from the log to where CheckFormat reads it.
  return database.Execute("PRAGMA wal_checkpoint(TRUNCATE)");
}

absl::Status MarkUnreferenced(Database& database, const std::string& sha256) {
  return database.Change(
      "INSERT OR IGNORE INTO unreferenced_files SELECT ?1 "
      "WHERE NOT EXISTS (SELECT 1 FROM uses WHERE sha256 = ?1)",
      {sha256});
}

absl::StatusOr<std::set<std::string>> Index(Database& database,
                                            const JobRecord& record) {
  const v1::Job& job = record.job();
  const std::string& id = job.job_id();
  RETURN_IF_ERROR(
      database.Change("UPDATE jobs SET owner = ?, end_seconds = ? WHERE id = ?",
                      {job.owner(), job.end_time().seconds(), id}));
  for (const auto& [key, value] : job.plan().spec().labels()) {
    RETURN_IF_ERROR(database.Change(
        "INSERT OR IGNORE INTO labels VALUES (?, ?, ?)", {id, key, value}));
  }
  ASSIGN_OR_RETURN(
      const auto before,
      database.Query("DELETE FROM uses WHERE job_id = ? RETURNING sha256",
                     {id}));
  std::set<std::string> dropped;
  for (const Database::Row& row : before) dropped.insert(row[0]);
  for (const std::string& sha256 : FilesNeededBy(record)) {
    RETURN_IF_ERROR(
        database.Change("INSERT INTO uses VALUES (?, ?)", {id, sha256}));
    if (dropped.erase(sha256) > 0) continue;
    RETURN_IF_ERROR(database.Change(
        "DELETE FROM unreferenced_files WHERE sha256 = ?", {sha256}));
  }
  for (const std::string& sha256 : dropped) {
    RETURN_IF_ERROR(MarkUnreferenced(database, sha256));
  }
  return dropped;
}

}  // namespace rankfold
