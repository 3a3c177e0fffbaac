#ifndef RANKFOLD_CORE_DATA_SPLITTER_H_
#define RANKFOLD_CORE_DATA_SPLITTER_H_

#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

struct pcre2_real_code_8;

namespace rankfold {

// What a ByteLevel pre-tokenizer takes for a word, as GPT-2 did.
inline constexpr std::string_view kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Cuts text before and after each match of a regular expression. Thread-safe.
class Splitter {
 public:
  static absl::StatusOr<Splitter> Compile(std::string_view pattern);

  // `text` is valid UTF-8. No piece is empty.
  void Split(std::string_view text,
             absl::FunctionRef<void(std::string_view)> visit) const;

  // Visits what comes before each match, which may be empty, and then the rest.
  void ForEachMatch(
      std::string_view text,
      absl::FunctionRef<void(std::string_view before, bool matched)> visit)
      const;

  bool Matches(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_SPLITTER_H_
