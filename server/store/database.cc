#include "server/store/database.h"

#include <sqlite3.h>

#include <cerrno>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/files.h"
#include "common/hashed_file.h"
#include "common/status.h"

namespace rankfold {
namespace {

// An operator may be reading the file with the sqlite3 shell.
constexpr int kBusyMilliseconds = 5000;

int Bind(sqlite3_stmt* statement, int index, const Database::Argument& value) {
  if (const auto* number = std::get_if<int64_t>(&value)) {
    return sqlite3_bind_int64(statement, index, *number);
  }
  if (const auto* text = std::get_if<std::string_view>(&value)) {
    return sqlite3_bind_text64(statement, index, text->data(), text->size(),
                               SQLITE_STATIC, SQLITE_UTF8);
  }
  const std::string& bytes = std::get<Database::Blob>(value).bytes;
  return sqlite3_bind_blob64(statement, index, bytes.data(), bytes.size(),
                             SQLITE_STATIC);
}

}  // namespace

Database::Database(sqlite3* connection)
    : connection_(connection, sqlite3_close) {}

absl::StatusOr<Database> Database::Open(const std::filesystem::path& path) {
  sqlite3* connection = nullptr;
  const int result = sqlite3_open(path.c_str(), &connection);
  Database database(connection);
  if (result != SQLITE_OK) return database.LastError();
  sqlite3_busy_timeout(connection, kBusyMilliseconds);
  return database;
}

absl::StatusOr<Database> Database::OpenReadOnly(
    const std::filesystem::path& path) {
  // Even a reader creates a write-ahead log, unless it is told to ignore that.
  const bool has_log = SizeOrZero(path.native() + "-wal") > 0;
  const std::string uri = absl::StrCat(
      "file://",
      absl::StrReplaceAll(path.native(),
                          {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}}),
      has_log ? "" : "?immutable=1");
  sqlite3* connection = nullptr;
  const int result =
      sqlite3_open_v2(uri.c_str(), &connection,
                      SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, nullptr);
  Database database(connection);
  if (result != SQLITE_OK) return database.LastError();
  sqlite3_busy_timeout(connection, kBusyMilliseconds);
  return database;
}

absl::Status Database::LastError() const {
  const std::string message =
      absl::StrCat("the job database: ", sqlite3_errmsg(connection_.get()));
  switch (sqlite3_errcode(connection_.get())) {
    case SQLITE_FULL:
      return DiskFull(message);
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN: {
      const int cause = sqlite3_system_errno(connection_.get());
      const bool full =
          cause == ENOSPC || cause == EDQUOT ||
          sqlite3_extended_errcode(connection_.get()) == SQLITE_IOERR_SHMSIZE;
      return full ? DiskFull(message) : absl::InternalError(message);
    }
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
      return absl::DataLossError(message);
    default:
      return absl::InternalError(message);
  }
}

absl::StatusOr<std::vector<Database::Row>> Database::Query(
    const char* sql, std::initializer_list<Argument> arguments) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(connection_.get(), sql, -1, &statement, nullptr) !=
      SQLITE_OK) {
    return LastError();
  }
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(
      statement, sqlite3_finalize);
  int index = 0;
  for (const Argument& argument : arguments) {
    if (Bind(statement, ++index, argument) != SQLITE_OK) return LastError();
  }
  std::vector<Row> rows;
  int result = sqlite3_step(statement);
  for (; result == SQLITE_ROW; result = sqlite3_step(statement)) {
    Row& row = rows.emplace_back();
    for (int column = 0; column < sqlite3_column_count(statement); ++column) {
      const auto* bytes =
          static_cast<const char*>(sqlite3_column_blob(statement, column));
      row.emplace_back(bytes, bytes + sqlite3_column_bytes(statement, column));
    }
  }
  if (result != SQLITE_DONE) return LastError();
  return rows;
}

absl::StatusOr<int64_t> Database::QueryInteger(
    const char* sql, std::initializer_list<Argument> arguments) {
  ASSIGN_OR_RETURN(const std::vector<Row> rows, Query(sql, arguments));
  int64_t number = 0;
  if (rows.size() == 1 && absl::SimpleAtoi(rows[0][0], &number)) return number;
  return absl::InternalError(absl::StrCat("no integer from: ", sql));
}

absl::Status Database::Execute(const char* sql) {
  const int result =
      sqlite3_exec(connection_.get(), sql, nullptr, nullptr, nullptr);
  return result == SQLITE_OK ? absl::OkStatus() : LastError();
}

absl::Status Database::InTransaction(absl::FunctionRef<absl::Status()> work) {
  RETURN_IF_ERROR(Execute("BEGIN IMMEDIATE"));
  absl::Status status = work();
  if (status.ok()) status = Execute("COMMIT");
  // SQLite may have rolled back by itself, in which case this fails.
  if (!status.ok()) Execute("ROLLBACK").IgnoreError();
  return status;
}

}  // namespace rankfold
