#ifndef RANKFOLD_SERVER_STORE_DATABASE_H_
#define RANKFOLD_SERVER_STORE_DATABASE_H_

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

struct sqlite3;

namespace rankfold {

// One SQLite connection. Not thread-safe.
class Database {
 public:
  struct Blob {
    std::string bytes;
  };
  using Argument = std::variant<int64_t, std::string_view, Blob>;
  // A row's columns, as text or bytes.
  using Row = std::vector<std::string>;

  static absl::StatusOr<Database> Open(const std::filesystem::path& path);
  // For a database that nothing is writing. `path` is absolute.
  static absl::StatusOr<Database> OpenReadOnly(
      const std::filesystem::path& path);

  // Runs one statement, with `arguments` bound to its question marks.
  absl::StatusOr<std::vector<Row>> Query(
      const char* sql, std::initializer_list<Argument> arguments = {});

  // For a statement with no result.
  absl::Status Change(const char* sql,
                      std::initializer_list<Argument> arguments) {
    return Query(sql, arguments).status();
  }

  // For a statement whose result is one integer.
  absl::StatusOr<int64_t> QueryInteger(
      const char* sql, std::initializer_list<Argument> arguments = {});

  // Runs any number of statements.
  absl::Status Execute(const char* sql);

  // Commits all of `work`'s changes, or none.
  absl::Status InTransaction(absl::FunctionRef<absl::Status()> work);

 private:
  explicit Database(sqlite3* connection);

  absl::Status LastError() const;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_STORE_DATABASE_H_
