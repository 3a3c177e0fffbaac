#include "core/tasks/token_classification/word_encoder.h"

#include <algorithm>
#include <utility>

#include "common/hash.h"
#include "common/status.h"
#include "core/data/disk_array.h"
#include "core/data/splitter.h"
#include "core/tasks/common/text.h"
#include "core/tasks/token_classification/window.h"

namespace rankfold {
namespace {

// For a text that does not come in words: an address, a Chinese character, a
// run of letters or digits, or any other mark. _tasks/token_classification.py
// has the same.
constexpr std::string_view kWordPattern =
    R"(https?://\S+|\p{Han}|[@#]?(?:(?!\p{Han})[\p{L}\p{M}\p{N}_])+|\S)";

class WordEncoder {
 public:
  WordEncoder(Tokenizer tokenizer, Splitter splitter, int max_length,
              bool keeps_text, TagEncoder tags)
      : tokenizer_(std::move(tokenizer)),
        splitter_(std::move(splitter)),
        room_(max_length - std::ssize(tokenizer_.frame.before) -
              std::ssize(tokenizer_.frame.after)),
        keeps_text_(keeps_text),
        tags_(std::move(tags)) {}

  absl::StatusOr<EncodedRow> operator()(const Row& row) const {
    std::vector<Window::Word> words = WordsOf(row);
    EncodedRow encoded{.words = std::ssize(words)};
    if (row.labels) {
      ASSIGN_OR_RETURN(encoded.classes, tags_(*row.labels));
      for (size_t i = 0; i < words.size(); ++i) {
        words[i].tag = encoded.classes[i];
      }
    }
    Ids pieces;
    // Where each word's pieces start, and where the last one's end.
    std::vector<int64_t> starts = {0};
    for (const Window::Word& word : words) {
      const Ids own =
          PiecesOf(row.fields[0].substr(word.begin, word.end - word.begin));
      pieces.insert(pieces.end(), own.begin(), own.end());
      starts.push_back(std::ssize(pieces));
    }
    encoded.unknown = CountUnknown(tokenizer_, pieces);
    const bool fits = starts.back() <= room_;
    size_t first = 0;
    do {
      const size_t end = std::ranges::upper_bound(
                             starts, starts[first] + (fits ? room_ : Core())) -
                         starts.begin() - 1;
      const int64_t from =
          *std::ranges::lower_bound(starts, starts[first] - Margin());
      const int64_t to =
          *std::prev(std::ranges::upper_bound(starts, starts[end] + Margin()));
      Window window{static_cast<int32_t>(first),
                    !row.words.empty(),
                    {},
                    keeps_text_ && first == 0 ? row.fields[0] : ""};
      for (; first < end; ++first) {
        window.words.emplace_back(words[first]).place = static_cast<int32_t>(
            std::ssize(tokenizer_.frame.before) + starts[first] - from);
      }
      Add(std::span(pieces).subspan(from, to - from), window, encoded);
    } while (first < words.size());
    return encoded;
  }

 private:
  // In a long row, each word has this much context on both sides.
  int64_t Margin() const { return room_ / 8; }
  int64_t Core() const { return room_ - 2 * Margin(); }

  std::vector<Window::Word> WordsOf(const Row& row) const {
    std::vector<Window::Word> words;
    const auto add = [&](size_t begin, size_t bytes) {
      words.push_back({0, kNoLabel, static_cast<int32_t>(begin),
                       static_cast<int32_t>(begin + bytes)});
    };
    for (const std::string& word : row.words) {
      add(words.empty() ? 0 : words.back().end + 1, word.size());
    }
    if (!words.empty()) return words;
    const std::string& text = row.fields[0];
    splitter_.Split(text, [&](std::string_view part) {
      if (splitter_.Matches(part)) add(part.data() - text.data(), part.size());
    });
    return words;
  }

  // At least one, which carries its tag.
  Ids PiecesOf(const std::string& word) const {
    // A byte-level vocabulary has the space before a word in its first piece.
    Ids pieces =
        tokenizer_.Tokenize(tokenizer_.model->BytesOf("") ? " " + word : word);
    if (pieces.empty()) pieces.push_back(tokenizer_.unknown_id.value_or(0));
    pieces.resize(std::min<size_t>(pieces.size(), Core()));
    return pieces;
  }

  void Add(std::span<const int32_t> pieces, const Window& window,
           EncodedRow& encoded) const {
    Ids& tokens = encoded.tokens;
    Example& example =
        encoded.examples.emplace_back(Example{.begin = std::ssize(tokens)});
    for (const std::span<const int32_t> part :
         {std::span(tokenizer_.frame.before), pieces,
          std::span(tokenizer_.frame.after)}) {
      tokens.insert(tokens.end(), part.begin(), part.end());
    }
    example.length = example.first_length =
        static_cast<int32_t>(std::ssize(tokens) - example.begin);
    example.label =
        static_cast<int32_t>(HashText(BytesOf(std::span(window.words))));
    window.AppendTo(tokens, example.length);
  }

  Tokenizer tokenizer_;
  Splitter splitter_;
  int64_t room_;
  bool keeps_text_;
  TagEncoder tags_;
};

}  // namespace

absl::StatusOr<RowEncoder> MakeWordEncoder(Tokenizer tokenizer, int max_length,
                                           bool keeps_text, TagEncoder tags) {
  ASSIGN_OR_RETURN(Splitter splitter, Splitter::Compile(kWordPattern));
  return WordEncoder(std::move(tokenizer), std::move(splitter), max_length,
                     keeps_text, std::move(tags));
}

}  // namespace rankfold
