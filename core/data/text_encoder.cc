#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/status.h"
#include "core/data/prompt_encoder.h"
#include "core/data/row_encoder.h"
#include "core/data/tokenizer_choice.h"

namespace rankfold {
namespace {

// Cuts [0, size) into the fewest equal parts of at most `most`. A scored text
// keeps one part even if it is empty, so that it gets a line of output.
std::vector<Example> Parts(int64_t size, int64_t most, bool keep_empty) {
  const int64_t count =
      std::max<int64_t>((size + most - 1) / most, keep_empty ? 1 : 0);
  std::vector<Example> parts;
  for (int64_t part = 0; part < count; ++part) {
    const int64_t begin = size * part / count;
    const auto length = static_cast<int32_t>(size * (part + 1) / count - begin);
    parts.push_back({.begin = begin, .length = length, .first_length = length});
  }
  return parts;
}

class TextEncoder {
 public:
  TextEncoder(Tokenizer tokenizer, const v1::JobSpec& spec,
              const internal::CorpusInfo& info)
      : tokenizer_(std::move(tokenizer)),
        task_(spec.task()),
        max_length_(spec.data().max_length()),
        scoring_(!Trains(spec)) {
    if (info.has_end_id()) end_id_ = info.end_id();
  }

  absl::StatusOr<EncodedRow> operator()(const Row& row) {
    EncodedRow encoded = task_ == v1::TASK_CAUSAL_LM   ? ToContinue(row)
                         : task_ == v1::TASK_MASKED_LM ? ToFillIn(row)
                                                       : ToClassify(row);
    if (task_ == v1::TASK_TEXT_CLASSIFICATION && encoded.tokens.empty()) {
      return absl::InvalidArgumentError(
          "has no tokens; use a tokenizer that starts each text with one, as "
          "BERT's does");
    }
    encoded.unknown =
        std::ranges::count(encoded.tokens, tokenizer_.unknown_id.value_or(-1));
    return encoded;
  }

 private:
  EncodedRow ToClassify(const Row& row) const {
    Encoding encoding = tokenizer_.Encode(row.fields, max_length_);
    const Example example{.length = static_cast<int32_t>(encoding.ids.size()),
                          .first_length = encoding.first_length};
    return {std::move(encoding.ids), {example}, 0, encoding.truncated};
  }

  EncodedRow ToFillIn(const Row& row) const {
    const Ids text = tokenizer_.Tokenize(row.fields[0]);
    const Frame& frame = tokenizer_.frame;
    const auto framing =
        static_cast<int32_t>(frame.before.size() + frame.after.size());
    EncodedRow encoded{
        .examples = Parts(std::ssize(text), max_length_ - framing, scoring_)};
    Ids& tokens = encoded.tokens;
    for (Example& part : encoded.examples) {
      if (part.length == 0) continue;
      const auto first =
          text.begin() + std::exchange(part.begin, std::ssize(tokens));
      tokens.insert(tokens.end(), frame.before.begin(), frame.before.end());
      tokens.insert(tokens.end(), first, first + part.length);
      tokens.insert(tokens.end(), frame.after.begin(), frame.after.end());
      part.first_length = part.length += framing;
    }
    return encoded;
  }

  // Each part is followed by the token that its last one predicts.
  EncodedRow ToContinue(const Row& row) {
    Ids tokens = row.follows ? last_ : tokenizer_.frame.before;
    const Ids text = tokenizer_.Tokenize(row.fields[0]);
    tokens.insert(tokens.end(), text.begin(), text.end());
    if (!row.partial && !scoring_ && end_id_) tokens.push_back(*end_id_);
    last_.assign(tokens.end() - (tokens.empty() ? 0 : 1), tokens.end());
    std::vector<Example> parts = Parts(
        std::max<int64_t>(std::ssize(tokens) - 1, 0), max_length_, scoring_);
    return {std::move(tokens), std::move(parts)};
  }

  Tokenizer tokenizer_;
  v1::Task task_;
  int max_length_;
  bool scoring_;
  std::optional<int32_t> end_id_;
  Ids last_;
};

}  // namespace

absl::StatusOr<RowEncoder> MakeTextEncoder(const EncoderSources& sources,
                                           internal::CorpusInfo& info) {
  ASSIGN_OR_RETURN(Tokenizer tokenizer, ChooseTokenizer(sources, info));
  const StoredConfig none;
  const StoredConfig& stored =
      sources.pretrained == nullptr ? none : sources.pretrained->config();
  const int tokens = static_cast<int>(tokenizer.tokens.size());
  // A model's table may have spare rows.
  const int size =
      sources.pretrained == nullptr ? tokens : stored.vocabulary_size;
  if (tokens > size || tokens == 0) {
    return FieldError(
        "data.tokenizer",
        absl::StrCat("has ", tokens, " tokens, and the model has room for ",
                     size, "; use the model's own tokenizer"));
  }
  const auto choose = [&](std::optional<int> given, std::optional<int> usual) {
    return given >= 0 && given < size ? given : usual;
  };
  if (const auto id = choose(stored.pad_id, tokenizer.PadId())) {
    info.mutable_summary()->set_pad_id(*id);
  }
  if (const auto id = choose(stored.begin_id, tokenizer.BeginId())) {
    info.set_begin_id(*id);
  }
  if (const auto id = choose(stored.end_id, tokenizer.EndId())) {
    info.set_end_id(*id);
  }
  if (const auto id = tokenizer.MaskId()) {
    info.set_mask_id(*id);
  } else if (HasMaskedHead(sources.spec)) {
    return FieldError("data.tokenizer",
                      "has no [MASK] or <mask> token; give one that has");
  }
  info.mutable_summary()->set_vocabulary_size(size);
  info.set_prefix_tokens(static_cast<int>(tokenizer.frame.before.size()));
  info.set_suffix_tokens(static_cast<int>(tokenizer.frame.after.size()));
  if (IsLanguageModel(sources.spec.task()) && tokenizer.model->BytesOf("")) {
    for (const std::string& token : tokenizer.tokens) {
      info.add_token_bytes(*tokenizer.model->BytesOf(token));
    }
    for (const AddedToken& token : tokenizer.added) {
      info.set_token_bytes(token.id, 0);
    }
  }
  if (!sources.spec.data().prompt().empty()) {
    return MakePromptEncoder(std::move(tokenizer), sources.spec.data(), info);
  }
  return TextEncoder(std::move(tokenizer), sources.spec, info);
}

}  // namespace rankfold
