#ifndef RANKFOLD_COMMON_JSON_FILE_H_
#define RANKFOLD_COMMON_JSON_FILE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/text.h"
#include "nlohmann/json.hpp"

namespace rankfold {

using Json = nlohmann::json;

// Parses `text`, and returns read(json). `read` may take the JSON's types on
// trust: a wrong or missing one becomes an error that names the file.
template <typename Read>
auto ReadJson(std::string_view name, std::string_view text, const Read& read)
    -> decltype(read(Json())) {
  // Printing, copying and comparing recurse.
  constexpr int kDeepest = 64;
  std::string problem = "it is nested too deeply";
  try {
    bool too_deep = false;
    const Json json = Json::parse(text, [&](int depth, auto, Json&) {
      too_deep |= depth > kDeepest;
      return depth <= kDeepest;
    });
    if (!too_deep) return read(json);
  } catch (const Json::exception& error) {
    problem = error.what();
    problem.erase(0, problem.find("] ") + 2);
  }
  return Error(
      absl::StatusCode::kInvalidArgument, "INVALID_DATA",
      absl::StrCat(Printable(name, 200), ": cannot be read (",
                   Printable(problem, 200), "); save or copy it again"));
}

// A key that is absent or null gives `fallback`.
template <typename T>
T ValueOr(const Json& object, const char* key, T fallback) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return fallback;
  return found->get<T>();
}

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_JSON_FILE_H_
