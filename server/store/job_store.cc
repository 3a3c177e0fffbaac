#include "server/store/job_store.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"
#include "google/protobuf/util/time_util.h"

namespace rankfold {
namespace {

using Rows = absl::StatusOr<std::vector<Database::Row>>;

constexpr char kFindRecord[] = "SELECT record FROM jobs WHERE id = ?";
constexpr char kLastSequence[] =
    "SELECT coalesce(max(sequence), 0) FROM events WHERE job_id = ?";

// A limit of -1 is none.
constexpr char kDeleteStrayEvents[] = R"sql(
DELETE FROM events WHERE rowid IN (
  SELECT rowid FROM events WHERE job_id = ?1
  LIMIT iif(EXISTS (SELECT 1 FROM jobs WHERE id = ?1), 0, ?2))
RETURNING 1)sql";

// Unless another job of that owner needs it, or a recent one that succeeded
// names it, and so may be extended. Those hold no use, so that it can expire.
constexpr char kForgetUpload[] = R"sql(
DELETE FROM uploaders WHERE sha256 = ?1 AND owner IN (?2, '') AND NOT EXISTS (
  SELECT 1 FROM uses JOIN jobs ON jobs.id = uses.job_id
  WHERE uses.sha256 = ?1 AND jobs.owner = ?2) AND NOT EXISTS (
  SELECT 1 FROM (SELECT record FROM jobs WHERE owner = ?2 AND state = ?3
                 ORDER BY number DESC LIMIT 1000)
  WHERE instr(record, CAST(?1 AS BLOB))))sql";

// From each row's first column.
template <typename Message>
absl::StatusOr<std::vector<Message>> Parse(const Rows& rows) {
  RETURN_IF_ERROR(rows.status());
  std::vector<Message> messages;
  for (const Database::Row& row : *rows) {
    if (!messages.emplace_back().ParseFromString(row[0])) {
      return absl::DataLossError("the job database holds a damaged record");
    }
  }
  return messages;
}

absl::StatusOr<JobRecord> OneRecord(const Rows& rows,
                                    const std::string& job_id) {
  ASSIGN_OR_RETURN(std::vector<JobRecord> records, Parse<JobRecord>(rows));
  if (records.empty()) return JobNotFound(job_id);
  return std::move(records.front());
}

absl::StatusOr<bool> Any(const Rows& rows) {
  RETURN_IF_ERROR(rows.status());
  return !rows->empty();
}

absl::StatusOr<std::set<std::string>> FirstColumn(const Rows& rows) {
  RETURN_IF_ERROR(rows.status());
  std::set<std::string> values;
  for (const Database::Row& row : *rows) values.insert(row[0]);
  return values;
}

}  // namespace

absl::Status JobNotFound(const std::string& job_id) {
  return Error(absl::StatusCode::kNotFound, "JOB_NOT_FOUND",
               absl::StrCat("this server has no job ", Quote(job_id),
                            "; `rankfold list` shows its jobs"));
}

Rows JobStore::Connection::Query(
    const char* sql, std::initializer_list<Database::Argument> arguments) {
  const absl::MutexLock lock(mutex);
  return database.Query(sql, arguments);
}

absl::StatusOr<int64_t> JobStore::Connection::QueryInteger(
    const char* sql, std::initializer_list<Database::Argument> arguments) {
  const absl::MutexLock lock(mutex);
  return database.QueryInteger(sql, arguments);
}

absl::StatusOr<std::unique_ptr<JobStore>> JobStore::Open(
    const std::filesystem::path& path, DiskSpace& disk) {
  ASSIGN_OR_RETURN(Database writer, Database::Open(path));
  RETURN_IF_ERROR(disk.WithReserve([&] { return Migrate(writer, path); }));
  ASSIGN_OR_RETURN(Database lookups, Database::Open(path));
  ASSIGN_OR_RETURN(Database scans, Database::Open(path));
  return std::make_unique<JobStore>(std::move(writer), std::move(lookups),
                                    std::move(scans), disk);
}

void JobStore::SetObserver(Observer observer) {
  const absl::MutexLock lock(writer_.mutex);
  observer_ = std::move(observer);
}

absl::Status JobStore::Write(
    absl::FunctionRef<absl::StatusOr<Files>(Database&)> work,
    const std::string& job_id, bool deleted) {
  const absl::MutexLock lock(writer_.mutex);
  Database& database = writer_.database;
  Files dropped;
  RETURN_IF_ERROR(disk_.WithReserve([&] {
    return database.InTransaction([&]() -> absl::Status {
      ASSIGN_OR_RETURN(dropped, work(database));
      return absl::OkStatus();
    });
  }));
  dropped_.merge(dropped);
  if (observer_ && !job_id.empty()) observer_(job_id, deleted);
  return absl::OkStatus();
}

absl::Status JobStore::Save(const JobRecord& record,
                            std::vector<v1::Event> events, bool existing) {
  const v1::Job& job = record.job();
  const auto work = [&](Database& database) -> absl::StatusOr<Files> {
    if (existing) {
      RETURN_IF_ERROR(
          OneRecord(database.Query(kFindRecord, {job.job_id()}), job.job_id())
              .status());
    }
    // A deleted job with this id may have left some.
    RETURN_IF_ERROR(
        database.Change(kDeleteStrayEvents, {job.job_id(), int64_t{-1}}));
    RETURN_IF_ERROR(database.Change(
        "INSERT INTO jobs (id, state, record) VALUES (?1, ?2, ?3) "
        "ON CONFLICT (id) DO UPDATE SET state = ?2, record = ?3",
        {job.job_id(), int64_t{job.state()},
         Database::Blob{record.SerializeAsString()}}));
    ASSIGN_OR_RETURN(int64_t sequence,
                     database.QueryInteger(kLastSequence, {job.job_id()}));
    for (v1::Event& event : events) {
      event.set_sequence(++sequence);
      event.set_attempt(job.attempt());
      *event.mutable_time() =
          google::protobuf::util::TimeUtil::GetCurrentTime();
      RETURN_IF_ERROR(database.Change(
          "INSERT INTO events VALUES (?, ?, ?)",
          {job.job_id(), sequence, Database::Blob{event.SerializeAsString()}}));
    }
    return Index(database, record);
  };
  return Write(work, job.job_id());
}

absl::StatusOr<v1::Job> JobStore::Delete(const std::string& job_id,
                                         JobCheck check) {
  v1::Job job;
  const auto work = [&](Database& database) -> absl::StatusOr<Files> {
    ASSIGN_OR_RETURN(const JobRecord record,
                     OneRecord(database.Query(kFindRecord, {job_id}), job_id));
    job = record.job();
    RETURN_IF_ERROR(check(job));
    if (!IsFinal(job.state())) {
      return Error(absl::StatusCode::kFailedPrecondition, "JOB_NOT_ENDED",
                   absl::StrCat("job ", job_id, " is ", ShortName(job.state()),
                                "; cancel it first"));
    }
    for (const char* sql : {"DELETE FROM jobs WHERE id = ?",
                            "DELETE FROM labels WHERE job_id = ?"}) {
      RETURN_IF_ERROR(database.Change(sql, {job_id}));
    }
    JobRecord nothing;
    nothing.mutable_job()->set_job_id(job_id);
    ASSIGN_OR_RETURN(Files dropped, Index(database, nothing));
    Files inputs = {record.corpus_sha256()};
    if (record.has_last_checkpoint()) {
      inputs.insert(record.last_checkpoint().file().sha256());
    }
    for (const auto* files : {&record.job().inputs(), &record.pretrained()}) {
      for (const auto& [name, sha256] : *files) {
        if (!sha256.starts_with(kFileReference)) inputs.insert(sha256);
      }
    }
    for (const std::string& sha256 : inputs) {
      RETURN_IF_ERROR(database.Change(
          kForgetUpload,
          {sha256, job.owner(), int64_t{v1::Job::STATE_SUCCEEDED}}));
    }
    dropped.merge(inputs);
    return dropped;
  };
  RETURN_IF_ERROR(Write(work, job_id, /*deleted=*/true));
  ++deletions_;
  DeleteLog(job_id).IgnoreError();
  return job;
}

// In small steps, each of which reuses the journal's space, because the disk
// may be full.
absl::Status JobStore::DeleteLog(const std::string& job_id) {
  constexpr int64_t kEventsPerStep = 128;
  for (bool more = true; more;) {
    RETURN_IF_ERROR(Write([&](Database& database) -> absl::StatusOr<Files> {
      ASSIGN_OR_RETURN(more, Any(database.Query(kDeleteStrayEvents,
                                                {job_id, kEventsPerStep})));
      RETURN_IF_ERROR(database.Execute("PRAGMA incremental_vacuum(128)"));
      return Files();
    }));
    RETURN_IF_ERROR(writer_.Query("PRAGMA wal_checkpoint", {}).status());
  }
  return absl::OkStatus();
}

absl::Status JobStore::DeleteStrayLogs() {
  // Leaps from one job's events to the next's.
  ASSIGN_OR_RETURN(const auto rows, scans_.Query(R"sql(
WITH RECURSIVE logs (id) AS (
  SELECT min(job_id) FROM events UNION ALL
  SELECT (SELECT min(job_id) FROM events WHERE job_id > id) FROM logs
  WHERE id NOT NULL)
SELECT id FROM logs WHERE id NOT NULL AND id NOT IN (SELECT id FROM jobs))sql",
                                                 {}));
  for (const Database::Row& row : rows) RETURN_IF_ERROR(DeleteLog(row[0]));
  return absl::OkStatus();
}

absl::StatusOr<JobRecord> JobStore::Find(const std::string& job_id) {
  return OneRecord(lookups_.Query(kFindRecord, {job_id}), job_id);
}

absl::StatusOr<std::vector<JobStore::Listed>> JobStore::List(
    const Filter& filter, int64_t before, int count) {
  int64_t states = filter.states.empty() ? -1 : 0;
  for (const v1::Job::State state : filter.states) {
    states |= int64_t{1} << state;
  }
  const std::string labels = nlohmann::json(filter.labels).dump();
  ASSIGN_OR_RETURN(const auto rows, scans_.Query(R"sql(
SELECT number, id FROM jobs INDEXED BY jobs_in_brief
WHERE number < ?1 AND (?2 >> state) & 1 AND ?3 IN ('', owner) AND NOT EXISTS (
  SELECT 1 FROM json_each(?4) AS wanted WHERE NOT EXISTS (
    SELECT 1 FROM labels WHERE job_id = jobs.id
      AND labels.key = wanted.key AND labels.value = wanted.value))
ORDER BY number DESC LIMIT ?5)sql",
                                                 {before, states, filter.owner,
                                                  labels, int64_t{count}}));
  std::vector<Listed> listed;
  listed.reserve(rows.size());
  for (const Database::Row& row : rows) {
    listed.push_back({std::stoll(row[0]), row[1]});
  }
  return listed;
}

absl::StatusOr<std::vector<JobRecord>> JobStore::Unfinished() {
  return Parse<JobRecord>(scans_.Query(
      "SELECT record FROM jobs WHERE state NOT IN (?, ?, ?) ORDER BY number",
      {int64_t{v1::Job::STATE_SUCCEEDED}, int64_t{v1::Job::STATE_FAILED},
       int64_t{v1::Job::STATE_CANCELLED}}));
}

absl::StatusOr<std::vector<std::string>> JobStore::EndedBefore(
    absl::Time time) {
  ASSIGN_OR_RETURN(
      const auto rows,
      scans_.Query("SELECT id FROM jobs INDEXED BY jobs_in_brief WHERE "
                   "end_seconds > 0 AND end_seconds < ? ORDER BY number",
                   {absl::ToUnixSeconds(time)}));
  std::vector<std::string> ids;
  ids.reserve(rows.size());
  for (const Database::Row& row : rows) ids.push_back(row[0]);
  return ids;
}

absl::StatusOr<int64_t> JobStore::Count(v1::Job::State state) {
  return scans_.QueryInteger("SELECT count(*) FROM jobs WHERE state = ?",
                             {int64_t{state}});
}

absl::StatusOr<int64_t> JobStore::LastSequence(const std::string& job_id) {
  return lookups_.QueryInteger(kLastSequence, {job_id});
}

absl::StatusOr<JobStore::LogPart> JobStore::ReadLog(const std::string& job_id,
                                                    int64_t after) {
  constexpr int64_t kMostEvents = 64;
  LogPart part;
  ASSIGN_OR_RETURN(part.events,
                   Parse<v1::Event>(scans_.Query(
                       "SELECT event FROM events WHERE job_id = ? AND sequence "
                       "> ? ORDER BY sequence LIMIT ?",
                       {job_id, after, kMostEvents})));

  // One statement, so that the state and the last sequence belong together.
  ASSIGN_OR_RETURN(
      const auto job,
      scans_.Query("SELECT state, (SELECT max(sequence) FROM events WHERE "
                   "job_id = ?1) FROM jobs WHERE id = ?1",
                   {job_id}));
  if (job.empty()) return JobNotFound(job_id);
  part.more = std::stoll(job[0][1]) > after + std::ssize(part.events);
  part.ended =
      !part.more && IsFinal(static_cast<v1::Job::State>(std::stoi(job[0][0])));
  return part;
}

absl::Status JobStore::AddUploader(const std::string& sha256,
                                   const std::string& owner) {
  if (IsUploader(sha256, owner).value_or(false)) return absl::OkStatus();
  return Write([&](Database& database) -> absl::StatusOr<Files> {
    RETURN_IF_ERROR(database.Change(
        "INSERT OR IGNORE INTO uploaders VALUES (?, ?)", {sha256, owner}));
    return Files();
  });
}

absl::StatusOr<bool> JobStore::IsUploader(const std::string& sha256,
                                          const std::string& owner) {
  return Any(
      lookups_.Query("SELECT 1 FROM uploaders WHERE sha256 = ? AND owner = ?",
                     {sha256, owner}));
}

absl::StatusOr<bool> JobStore::HasUploader(const std::string& sha256) {
  return Any(scans_.Query("SELECT 1 FROM uploaders WHERE sha256 = ? LIMIT 1",
                          {sha256}));
}

absl::StatusOr<std::set<std::string>> JobStore::FilesOwnedBy(
    const std::string& owner) {
  return FirstColumn(scans_.Query(R"sql(
SELECT sha256 FROM uploaders WHERE owner = ?1 UNION
SELECT sha256 FROM jobs JOIN uses ON uses.job_id = jobs.id WHERE owner = ?1)sql",
                                  {owner}));
}

absl::StatusOr<std::set<std::string>> JobStore::Owners() {
  return FirstColumn(scans_.Query(
      "SELECT owner FROM uploaders UNION SELECT owner FROM jobs", {}));
}

absl::Status JobStore::RecordFile(const std::string& sha256) {
  return Write([&](Database& database) -> absl::StatusOr<Files> {
    RETURN_IF_ERROR(MarkUnreferenced(database, sha256));
    return Files();
  });
}

absl::Status JobStore::ForgetFile(const std::string& sha256) {
  return Write([&](Database& database) -> absl::StatusOr<Files> {
    for (const char* sql : {"DELETE FROM unreferenced_files WHERE sha256 = ?",
                            "DELETE FROM uploaders WHERE sha256 = ?"}) {
      RETURN_IF_ERROR(database.Change(sql, {sha256}));
    }
    return Files();
  });
}

absl::StatusOr<std::set<std::string>> JobStore::KnownFiles() {
  return FirstColumn(scans_.Query(
      "SELECT sha256 FROM uses UNION SELECT sha256 FROM "
      "unreferenced_files UNION SELECT sha256 FROM protected_files",
      {}));
}

absl::StatusOr<std::set<std::string>> JobStore::UnreferencedFiles() {
  return FirstColumn(scans_.Query("SELECT sha256 FROM unreferenced_files", {}));
}

absl::StatusOr<bool> JobStore::IsRemovable(const std::string& sha256) {
  return Any(scans_.Query(R"sql(
SELECT 1 FROM unreferenced_files WHERE sha256 = ?1
  AND NOT EXISTS (SELECT 1 FROM uses WHERE sha256 = ?1)
  AND NOT EXISTS (SELECT 1 FROM protected_files WHERE sha256 = ?1))sql",
                          {sha256}));
}

absl::Status JobStore::Protect(const std::set<std::string>& files) {
  return Write([&](Database& database) -> absl::StatusOr<Files> {
    for (const std::string& sha256 : files) {
      RETURN_IF_ERROR(database.Change(
          "INSERT OR IGNORE INTO protected_files VALUES (?)", {sha256}));
    }
    return Files();
  });
}

absl::Status JobStore::UnprotectAll() {
  return Write([&](Database& database) -> absl::StatusOr<Files> {
    ASSIGN_OR_RETURN(Files files,
                     FirstColumn(database.Query(
                         "DELETE FROM protected_files RETURNING sha256")));
    for (const std::string& sha256 : files) {
      RETURN_IF_ERROR(MarkUnreferenced(database, sha256));
    }
    return files;
  });
}

absl::StatusOr<std::set<std::string>> JobStore::ProtectedFiles() {
  return FirstColumn(scans_.Query("SELECT sha256 FROM protected_files", {}));
}

std::set<std::string> JobStore::Dropped() {
  const absl::MutexLock lock(writer_.mutex);
  return std::exchange(dropped_, {});
}

}  // namespace rankfold
