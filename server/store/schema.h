#ifndef RANKFOLD_SERVER_STORE_SCHEMA_H_
#define RANKFOLD_SERVER_STORE_SCHEMA_H_

#include <filesystem>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "rankfold/internal/worker_service.pb.h"
#include "server/store/database.h"

namespace rankfold {

using internal::JobRecord;

// The version of the state directory: its tables, records and files.
inline constexpr int kStateFormatVersion = 3;

inline constexpr char kDatabaseFile[] = "rankfold.db";

// Refuses a database of an unknown format, without SQLite, which might write.
absl::Status CheckFormat(const std::filesystem::path& path);

// Whether the database has ever had a job, or knows of any file. It is only
// read, and need not exist.
absl::StatusOr<bool> HasBeenUsed(const std::filesystem::path& path);

// Brings an empty or older database to kStateFormatVersion, or leaves it as it
// was.
absl::Status Migrate(Database& database, const std::filesystem::path& path);

// Lets the cleaner remove the file, unless a job needs it.
absl::Status MarkUnreferenced(Database& database, const std::string& sha256);

// Writes the rows that are derived from a stored record. Returns the files
// that the job no longer needs.
absl::StatusOr<std::set<std::string>> Index(Database& database,
                                            const JobRecord& record);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_STORE_SCHEMA_H_
