#include "client/cli/sweep_grid.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/errors.h"
#include "common/text.h"

namespace rankfold {
namespace {

constexpr size_t kMostCombinations = 64;

absl::Status GridError(std::string_view problem) {
  return FieldError("--set", problem, "INVALID_USAGE");
}

// Without repeats.
std::vector<std::string> SplitValues(std::string_view list) {
  std::vector<std::string> values;
  size_t start = 0;
  const auto end_at = [&](size_t end) {
    const std::string value(
        absl::StripAsciiWhitespace(list.substr(start, end - start)));
    if (std::ranges::count(values, value) == 0) values.push_back(value);
    start = end + 1;
  };
  int depth = 0;
  char quote = 0;
  // As in YAML, a quote inside a word is only a character.
  char previous = ',';
  for (size_t i = 0; i < list.size(); ++i) {
    const char c = list[i];
    if (quote != 0) {
      if (c == quote) quote = 0;
    } else if ((c == '"' || c == '\'') &&
               std::string_view(",[{:").find(previous) != std::string::npos) {
      quote = c;
    } else if (c == '[' || c == '{') {
      ++depth;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (c == ',' && depth == 0) {
      end_at(i);
    }
    if (c != ' ') previous = c;
  }
  end_at(list.size());
  return values;
}

}  // namespace

absl::StatusOr<SweepGrid> ParseGrid(const std::vector<std::string>& options) {
  SweepGrid grid{.combinations = {{}}};
  std::set<std::string> seen;
  for (const std::string& option : options) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(option, absl::MaxSplits('=', 1));
    const auto& [key, list] = parts;
    if (key == option) {
      return GridError(Quote(option) + " has no value; write KEY=A,B,C");
    }
    if (!seen.insert(key).second) {
      return GridError(Quote(key) +
                       " is given twice; part its values with commas");
    }
    const std::vector<std::string> values = SplitValues(list);
    const bool varies = values.size() > 1;
    if (varies && std::ranges::count(values, "") > 0) {
      return GridError(Quote(option) + " has an empty value; remove a comma");
    }
    if (grid.combinations.size() * values.size() > kMostCombinations) {
      return GridError(absl::StrCat("makes more than ", kMostCombinations,
                                    " combinations; give fewer values"));
    }
    if (varies) grid.keys.push_back(key);
    for (const auto& shorter : std::exchange(grid.combinations, {})) {
      for (const std::string& value : values) {
        auto& longer = grid.combinations.emplace_back(shorter);
        longer.overrides.push_back(absl::StrCat(key, "=", value));
        if (varies) longer.values.push_back(value);
      }
    }
  }
  if (!grid.keys.empty()) return grid;
  return GridError(
      "must give a key several values, as in "
      "--set optimizer.learning_rate=1e-3,3e-3");
}

}  // namespace rankfold
