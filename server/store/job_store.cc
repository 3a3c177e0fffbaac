#include "server/store/job_store.h"

#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/status.h"
#include "common/text.h"
#include "google/protobuf/util/time_util.h"

namespace rankfold {
namespace {

constexpr char kSchema[] = R"sql(
  CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    state INTEGER NOT NULL,
    record BLOB NOT NULL);
  CREATE INDEX jobs_by_state ON jobs (state);
  CREATE TABLE events (
    job_id TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    event BLOB NOT NULL,
    PRIMARY KEY (job_id, sequence));
)sql";

// From each row's first column.
template <typename Message>
absl::StatusOr<std::vector<Message>> Parse(
    const absl::StatusOr<std::vector<Database::Row>>& rows) {
  RETURN_IF_ERROR(rows.status());
  std::vector<Message> messages;
  for (const Database::Row& row : *rows) {
    if (!messages.emplace_back().ParseFromString(row[0])) {
      return absl::DataLossError("the job database holds a damaged record");
    }
  }
  return messages;
}

}  // namespace

absl::StatusOr<std::unique_ptr<JobStore>> JobStore::Open(
    const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(Database database, Database::Open(path));
  ASSIGN_OR_RETURN(const int64_t version,
                   database.QueryInteger("PRAGMA user_version"));
  if (version > kStateFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        path.native(), " has format ", version, ", and this server knows only ",
        kStateFormatVersion, "; run a newer rankfold-server"));
  }
  RETURN_IF_ERROR(
      database.Execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL"));
  if (version == 0) {
    RETURN_IF_ERROR(database.InTransaction([&] {
      return database.Execute(
          absl::StrCat(kSchema, "PRAGMA user_version = ", kStateFormatVersion)
              .c_str());
    }));
  }
  return std::make_unique<JobStore>(std::move(database));
}

absl::Status JobStore::Save(const JobRecord& record,
                            std::vector<v1::Event> events) {
  const v1::Job& job = record.job();
  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(database_.InTransaction([&]() -> absl::Status {
    RETURN_IF_ERROR(
        database_
            .Query("INSERT INTO jobs (id, state, record) VALUES (?1, ?2, ?3) "
                   "ON CONFLICT (id) DO UPDATE SET state = ?2, record = ?3",
                   {job.job_id(), int64_t{job.state()},
                    Database::Blob{record.SerializeAsString()}})
            .status());
    ASSIGN_OR_RETURN(int64_t sequence, LastSequenceLocked(job.job_id()));
    for (v1::Event& event : events) {
      event.set_sequence(++sequence);
      event.set_attempt(job.attempt());
      *event.mutable_time() =
          google::protobuf::util::TimeUtil::GetCurrentTime();
      RETURN_IF_ERROR(database_
                          .Query("INSERT INTO events VALUES (?, ?, ?)",
                                 {job.job_id(), sequence,
                                  Database::Blob{event.SerializeAsString()}})
                          .status());
    }
    return absl::OkStatus();
  }));
  saved_.SignalAll();
  return absl::OkStatus();
}

absl::StatusOr<JobRecord> JobStore::Find(const std::string& job_id) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(std::vector<JobRecord> records,
                   Parse<JobRecord>(database_.Query(
                       "SELECT record FROM jobs WHERE id = ?", {job_id})));
  if (!records.empty()) return std::move(records.front());
  return Error(absl::StatusCode::kNotFound, "JOB_NOT_FOUND",
               absl::StrCat("this server has no job ", Quote(job_id),
                            "; `rankfold list` shows its jobs"));
}

absl::StatusOr<JobStore::Page> JobStore::List(int64_t before, int count) {
  const absl::MutexLock lock(mutex_);
  const auto rows = database_.Query(
      "SELECT record, number FROM jobs WHERE number < ? "
      "ORDER BY number DESC LIMIT ?",
      {before > 0 ? before : std::numeric_limits<int64_t>::max(),
       int64_t{count} + 1});
  Page page;
  ASSIGN_OR_RETURN(page.records, Parse<JobRecord>(rows));
  if (std::ssize(page.records) > count) {
    page.records.pop_back();
    page.next = std::stoll((*rows)[count - 1][1]);
  }
  return page;
}

absl::StatusOr<std::vector<JobRecord>> JobStore::Unfinished() {
  const absl::MutexLock lock(mutex_);
  return Parse<JobRecord>(database_.Query(
      "SELECT record FROM jobs WHERE state NOT IN (?, ?, ?) ORDER BY number",
      {int64_t{v1::Job::STATE_SUCCEEDED}, int64_t{v1::Job::STATE_FAILED},
       int64_t{v1::Job::STATE_CANCELLED}}));
}

absl::StatusOr<int64_t> JobStore::Count(v1::Job::State state) {
  const absl::MutexLock lock(mutex_);
  return database_.QueryInteger("SELECT count(*) FROM jobs WHERE state = ?",
                                {int64_t{state}});
}

absl::StatusOr<int64_t> JobStore::LastSequence(const std::string& job_id) {
  const absl::MutexLock lock(mutex_);
  return LastSequenceLocked(job_id);
}

absl::StatusOr<int64_t> JobStore::LastSequenceLocked(
    const std::string& job_id) {
  return database_.QueryInteger(
      "SELECT coalesce(max(sequence), 0) FROM events WHERE job_id = ?",
      {job_id});
}

absl::StatusOr<JobStore::LogPart> JobStore::ReadLog(const std::string& job_id,
                                                    int64_t after,
                                                    absl::Duration patience) {
  const absl::Time deadline = absl::Now() + patience;
  const absl::MutexLock lock(mutex_);
  LogPart part;
  do {
    ASSIGN_OR_RETURN(part.events,
                     Parse<v1::Event>(database_.Query(
                         "SELECT event FROM events WHERE job_id = ? AND "
                         "sequence > ? ORDER BY sequence LIMIT 256",
                         {job_id, after})));
    if (!part.events.empty()) break;
    ASSIGN_OR_RETURN(const int64_t state,
                     database_.QueryInteger(
                         "SELECT state FROM jobs WHERE id = ?", {job_id}));
    part.ended = IsFinal(static_cast<v1::Job::State>(state));
  } while (!part.ended && !saved_.WaitWithDeadline(&mutex_, deadline));
  return part;
}

}  // namespace rankfold
