#include "core/tasks/text_classification/prompt_encoder.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/status.h"
#include "common/text.h"
#include "core/tasks/common/text.h"
#include "core/tasks/text_classification/prompt.h"

namespace rankfold {
namespace {

// The parts are tokenised apart, so that a long text is cut and not the prompt,
// and so that a "<mask>" in a text is never taken for the prompt's.
class PromptEncoder {
 public:
  PromptEncoder(Tokenizer tokenizer, const v1::DataSpec& data, int32_t mask)
      : tokenizer_(std::move(tokenizer)),
        mask_(mask),
        room_(data.max_length()) {
    const PromptParts parts = SplitPrompt(data.prompt());
    for (size_t i = 0; i < parts.slots.size(); ++i) {
      // Byte pairs join a space to the word after it.
      const bool spaced = parts.literals[i].ends_with(' ');
      const std::string_view literal = parts.literals[i];
      slots_.push_back({tokenizer_.Tokenize(literal.substr(
                            0, literal.size() - (spaced ? 1 : 0))),
                        spaced ? " " : "", parts.slots[i] == kMaskSlot});
      room_ -= std::ssize(slots_.back().before);
    }
    suffix_ = tokenizer_.Tokenize(parts.literals.back());
    const Frame& frame = tokenizer_.frame;
    suffix_.insert(suffix_.end(), frame.after.begin(), frame.after.end());
    room_ -= std::ssize(frame.before) + 1 + std::ssize(suffix_);
  }

  absl::Status Check(const v1::DataSpec& data) const {
    const int64_t texts = std::ssize(slots_) - 1;
    if (!data.text_columns().empty() && data.text_columns_size() != texts) {
      return FieldError(
          "data.text_columns",
          absl::StrCat("data.prompt takes ", texts, "; name as many"));
    }
    if (room_ >= texts) return absl::OkStatus();
    return FieldError("data.prompt",
                      absl::StrCat("has ", data.max_length() - room_,
                                   " tokens of its own, which leaves none for "
                                   "the text; raise data.max_length"));
  }

  absl::StatusOr<int32_t> TokenOf(const std::string& word) const {
    const Ids ids = tokenizer_.Tokenize(
        std::ranges::find(slots_, true, &Slot::mask)->space + word);
    if (ids.size() == 1 && ids[0] != tokenizer_.unknown_id) return ids[0];
    return FieldError(
        "data.label_words",
        absl::StrCat(
            Quote(word),
            " is not a single token of this model; choose a commoner word"));
  }

  absl::StatusOr<EncodedRow> operator()(const Row& row) const {
    std::array<Ids, 2> texts;
    size_t next = 0;
    for (const Slot& slot : slots_) {
      if (slot.mask || next == row.fields.size()) continue;
      texts[next] = tokenizer_.Tokenize(absl::StrCat(
          slot.space, absl::StripAsciiWhitespace(row.fields[next])));
      ++next;
    }
    const size_t whole = texts[0].size() + texts[1].size();
    const bool cut = CutToFit(texts[0], texts[1], room_);
    EncodedRow encoded{.tokens = tokenizer_.frame.before, .examples = {{}}};
    Ids& tokens = encoded.tokens;
    const auto append = [&](const Ids& part) {
      tokens.insert(tokens.end(), part.begin(), part.end());
    };
    next = 0;
    for (const Slot& slot : slots_) {
      append(slot.before);
      if (slot.mask) {
        encoded.examples[0].first_length = static_cast<int32_t>(tokens.size());
      }
      append(slot.mask ? Ids{mask_} : texts[next++]);
    }
    append(suffix_);
    encoded.examples[0].length = static_cast<int32_t>(tokens.size());
    encoded.unknown = CountUnknown(tokenizer_, tokens);
    if (cut) {
      encoded.uncut_length = static_cast<int>(tokens.size() + whole - room_);
    }
    return encoded;
  }

 private:
  struct Slot {
    Ids before;
    std::string space;
    bool mask;
  };

  Tokenizer tokenizer_;
  int32_t mask_;
  // For the texts.
  int64_t room_;
  std::vector<Slot> slots_;
  Ids suffix_;
};

}  // namespace

absl::StatusOr<RowEncoder> MakePromptEncoder(Tokenizer tokenizer,
                                             const v1::DataSpec& data,
                                             internal::CorpusInfo& info) {
  PromptEncoder encoder(std::move(tokenizer), data, info.mask_id());
  RETURN_IF_ERROR(encoder.Check(data));
  v1::DataSummary& summary = *info.mutable_summary();
  const std::vector<std::string> labels(summary.labels().begin(),
                                        summary.labels().end());
  for (const std::string& label : labels) {
    if (!data.label_words().contains(label)) {
      return FieldError(
          "data.label_words",
          absl::StrCat("has no word for the label ", Quote(label),
                       "; give one for each of ", QuoteList(labels)));
    }
    const std::string& word = data.label_words().at(label);
    ASSIGN_OR_RETURN(const int32_t token, encoder.TokenOf(word));
    if (std::ranges::count(summary.label_tokens(), token) > 0) {
      return FieldError(
          "data.label_words",
          absl::StrCat(Quote(word),
                       " stands for two labels; give each its own word"));
    }
    summary.add_label_tokens(token);
  }
  if (data.label_words().size() > labels.size()) {
    return FieldError(
        "data.label_words",
        absl::StrCat("has a word for a label that no row has; keep only ",
                     QuoteList(labels)));
  }
  return encoder;
}

}  // namespace rankfold
