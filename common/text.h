#ifndef RANKFOLD_COMMON_TEXT_H_
#define RANKFOLD_COMMON_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rankfold {

// Valid UTF-8 of about `limit` bytes at most, with control characters escaped,
// so that users' text cannot drive a terminal or break a line.
std::string Printable(std::string_view text, size_t limit);

// The same JSON, with such characters in its strings escaped.
std::string PrintableJson(std::string_view json);

// A short, printable form of `text` in double quotes.
std::string Quote(std::string_view text);

// The first few of `items`, quoted and separated by commas.
std::string QuoteList(const std::vector<std::string>& items);

// The choice of which `word` may be a misspelling, or null.
const std::string* Nearest(std::string_view word,
                           const std::vector<std::string>& choices);

// `did you mean "x"?` if a choice is close to `word`, or else the choices.
std::string Suggest(std::string_view word,
                    const std::vector<std::string>& choices);

std::string FormatBytes(int64_t bytes);     // 1.5 MiB
std::string FormatCount(int64_t count);     // 1,234,567
std::string FormatSeconds(double seconds);  // 2m05s

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_TEXT_H_
