#include "core/data/vocabulary.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/status.h"

namespace rankfold {

absl::StatusOr<Vocabulary> ReadVocabulary(const InputFile& file) {
  constexpr size_t kMaxTokens = 1'000'000;
  constexpr size_t kMaxTokenBytes = 1000;
  ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file));
  Vocabulary vocabulary;
  while (true) {
    ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) break;
    if (vocabulary.size() == kMaxTokens ||
        lines.line().size() > kMaxTokenBytes) {
      return lines.Fault(
          "a vocabulary has at most 1,000,000 lines of 1,000 bytes; give a "
          "WordPiece vocab.txt");
    }
    vocabulary.emplace_back(absl::StripTrailingAsciiWhitespace(lines.line()));
  }
  while (!vocabulary.empty() && vocabulary.back().empty()) {
    vocabulary.pop_back();
  }
  for (const std::string_view token : {"[UNK]", "[CLS]", "[SEP]"}) {
    if (std::ranges::count(vocabulary, token) == 0) {
      return DataError(file.name,
                       absl::StrCat("has no line ", token,
                                    "; give a tokenizer.json, or a WordPiece "
                                    "vocab.txt with one token on each line"));
    }
  }
  return vocabulary;
}

std::string FormatVocabulary(const Vocabulary& vocabulary) {
  return absl::StrJoin(vocabulary, "\n") + "\n";
}

bool IsCased(const Vocabulary& vocabulary) {
  return std::ranges::any_of(vocabulary, [](const std::string& token) {
    return !token.starts_with('[') && !token.starts_with('<') &&
           std::ranges::any_of(token, absl::ascii_isupper);
  });
}

}  // namespace rankfold
