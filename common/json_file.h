#ifndef RANKFOLD_COMMON_JSON_FILE_H_
#define RANKFOLD_COMMON_JSON_FILE_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/text.h"
#include "nlohmann/json.hpp"

namespace rankfold {

using Json = nlohmann::json;

// Follows JSON's brackets, a byte at a time.
class JsonNesting {
 public:
  // Returns how many are open now.
  int64_t Add(char c) {
    if (std::exchange(escaped_, false)) return depth_;
    if (c == '"') quoted_ = !quoted_;
    escaped_ = quoted_ && c == '\\';
    if (!quoted_ && (c == '{' || c == '[')) ++depth_;
    if (!quoted_ && (c == '}' || c == ']')) --depth_;
    return depth_;
  }

 private:
  int64_t depth_ = 0;
  bool quoted_ = false;
  bool escaped_ = false;
};

// Printing, copying and comparing recurse. A callback of the parser could count
// the levels, but makes it quadratic.
inline bool IsNestedTooDeeply(std::string_view text) {
  constexpr int kDeepest = 64;
  JsonNesting nesting;
  return std::ranges::any_of(text,
                             [&](char c) { return nesting.Add(c) > kDeepest; });
}

inline absl::Status UnreadableJson(std::string_view name,
                                   std::string_view problem) {
  return Error(
      absl::StatusCode::kInvalidArgument, "INVALID_DATA",
      absl::StrCat(Printable(name, 200), ": cannot be read (",
                   Printable(problem, 200), "); save or copy it again"));
}

// Returns read(), which may take JSON's types on trust: a wrong or missing one
// becomes an error that names the file.
template <typename Read>
auto TrustingJson(std::string_view name, const Read& read) -> decltype(read()) {
  try {
    return read();
  } catch (const Json::exception& error) {
    const std::string_view problem = error.what();
    return UnreadableJson(name, problem.substr(problem.find("] ") + 2));
  }
}

// The same for read(json), where `text` has the JSON.
template <typename Read>
auto ReadJson(std::string_view name, std::string_view text, const Read& read)
    -> decltype(read(Json())) {
  if (IsNestedTooDeeply(text)) {
    return UnreadableJson(name, "it is nested too deeply");
  }
  return TrustingJson(name, [&] { return read(Json::parse(text)); });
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
