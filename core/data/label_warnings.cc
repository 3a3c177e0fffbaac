#include "core/data/label_warnings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <memory>

#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace rankfold {
namespace {

constexpr std::array kMissingValues = {"nan",  "n/a",  "na",  "<na>",
                                       "#n/a", "null", "\\n", "?"};

// Without differences of case, width, Unicode form or a final full stop.
std::string Fold(const std::string& label) {
  const std::unique_ptr<uint8_t, void (*)(void*)> folded(
      utf8proc_NFKC_Casefold(reinterpret_cast<const uint8_t*>(label.c_str())),
      std::free);
  std::string text =
      folded == nullptr ? label : reinterpret_cast<const char*>(folded.get());
  if (text.ends_with('.')) text.pop_back();
  return text;
}

}  // namespace

std::vector<std::string> LabelWarnings(const Corpus& corpus) {
  const auto& labels = corpus.info.summary().labels();
  std::vector<int64_t> rows(labels.size());
  for (const auto* split : {&corpus.train, &corpus.eval}) {
    for (const Example& example : *split) ++rows[example.label];
  }
  std::map<std::string, std::vector<std::string>> spellings;
  std::vector<std::string> missing;
  std::vector<std::string> single;
  for (int id = 0; id < labels.size(); ++id) {
    const std::string folded = Fold(labels[id]);
    spellings[folded].push_back(labels[id]);
    if (std::ranges::count(kMissingValues, folded) > 0) {
      missing.push_back(labels[id]);
    } else if (rows[id] == 1) {
      single.push_back(labels[id]);
    }
  }
  std::vector<std::string> alike;
  for (const auto& [folded, names] : spellings) {
    if (names.size() > 1) alike.insert(alike.end(), names.begin(), names.end());
  }

  std::vector<std::string> warnings;
  const auto warn = [&](const std::vector<std::string>& names,
                        std::string_view fault, std::string_view remedy) {
    if (names.empty()) return;
    warnings.push_back(absl::StrCat(
        "Labels that ", fault, " are classes of their own: ", QuoteList(names),
        ". ", remedy));
  };
  warn(missing, "look like missing values", "Empty a label to skip its row.");
  warn(alike, "differ only in spelling", "Spell each class one way.");
  warn(single, "have only one row",
       "Correct any that is a mistake, or a header read as a row.");
  return warnings;
}

}  // namespace rankfold
