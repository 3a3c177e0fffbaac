#include "core/tasks/common/text.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/str_cat.h"
#include "common/arithmetic.h"
#include "common/errors.h"
#include "common/hash.h"
#include "common/job_states.h"
#include "common/status.h"
#include "core/data/token_ids.h"

namespace rankfold {
namespace {

// These settings work on texts, or change what an id means.
absl::Status CheckTakesIds(const EncoderSources& sources) {
  const v1::JobSpec& spec = sources.spec;
  FieldErrors errors;
  const auto refuse = [&](bool set, const char* field, const char* remedy) {
    if (set) {
      errors.Add(field, absl::StrCat("needs texts, and the rows have only "
                                     "input_ids; add a text column, or ",
                                     remedy));
    }
  };
  refuse(!spec.data().prompt().empty(), "data.prompt", "remove it");
  if (!Trains(spec)) return errors.ToStatus();
  const bool trims = sources.pretrained != nullptr && spec.output().trim();
  refuse(trims, "output.trim", "set it to false");
  refuse(!trims && sources.pretrained != nullptr &&
             spec.data().has_vocabulary_size(),
         "data.vocabulary_size", "remove it");
  refuse(spec.distillation().augmented_copies() > 0,
         "distillation.augmented_copies", "set it to 0");
  return errors.ToStatus();
}

// Each text of a long row keeps the special token at its end, and a pair is cut
// from its longer text first.
Encoding CutIds(const Tokenizer& tokenizer, Ids ids, int first_length,
                int max_length) {
  if (std::ssize(ids) <= max_length) return {std::move(ids), first_length};
  Encoding encoding{.uncut_length = static_cast<int>(ids.size())};
  std::array<Ids, 2> texts = {Ids(ids.begin(), ids.begin() + first_length),
                              Ids(ids.begin() + first_length, ids.end())};
  std::array<Ids, 2> ends;
  for (size_t i = 0; i < 2; ++i) {
    if (texts[i].empty() || tokenizer.frame.after.empty()) continue;
    ends[i] = {texts[i].back()};
    texts[i].pop_back();
  }
  CutToFit(texts[0], texts[1], max_length - ends[0].size() - ends[1].size());
  encoding.first_length = static_cast<int>(texts[0].size() + ends[0].size());
  for (const Ids* part : {&texts[0], &ends[0], &texts[1], &ends[1]}) {
    encoding.ids.insert(encoding.ids.end(), part->begin(), part->end());
  }
  return encoding;
}

}  // namespace

std::vector<std::string_view> TextKeys(
    std::initializer_list<std::string_view> more) {
  std::vector<std::string_view> keys = {"text_columns", "tokenizer",
                                        "max_length", "lowercase",
                                        "vocabulary_size"};
  keys.insert(keys.end(), more);
  return keys;
}

void ResolveText(RowFormat format, v1::JobSpec& spec, SpecChecks& checks) {
  v1::DataSpec& data = *spec.mutable_data();
  const bool document = format.inputs == RowFormat::Inputs::kDocument;
  const bool chat = format.inputs == RowFormat::Inputs::kConversation;
  checks.RefuseIf(
      !chat && data.text_columns_size() > (document ? 1 : 2),
      "data.text_columns",
      document ? "name one column" : "name one column, or two for a pair");
  SET_DEFAULT(data, max_length, 128);
  checks.Whole("data.max_length", data.max_length(), 5, 8192);
  if (data.tokenizer().empty() && spec.model().pretrained().empty()) {
    SET_DEFAULT(data, vocabulary_size, 8192);
    checks.Whole("data.vocabulary_size", data.vocabulary_size(),
                 document || chat ? 260 : 64, 1'000'000);
  } else if (Trains(spec) && data.tokenizer().empty() && !document && !chat &&
             data.prompt().empty()) {
    if (data.has_vocabulary_size()) {
      checks.Whole("data.vocabulary_size", data.vocabulary_size(), 64,
                   1'000'000);
    }
  } else {
    checks.Unused("data.vocabulary_size", data.has_vocabulary_size(),
                  "with a tokenizer that is given");
  }
}

absl::StatusOr<Tokenizer> PrepareTokenizer(const EncoderSources& sources,
                                           TokenizerStyle style,
                                           internal::CorpusInfo& info) {
  if (HasTokenIds(sources.spec.data())) RETURN_IF_ERROR(CheckTakesIds(sources));
  ASSIGN_OR_RETURN(Tokenizer tokenizer, ChooseTokenizer(sources, style, info));
  const StoredConfig none;
  const StoredConfig& stored =
      sources.pretrained == nullptr ? none : sources.pretrained->config();
  const int tokens = static_cast<int>(tokenizer.tokens.size());
  // A model's table may have spare rows.
  const auto& original = info.original_ids();
  const int size = sources.pretrained == nullptr || !original.empty()
                       ? tokens
                       : stored.vocabulary_size;
  if (!original.empty() && *original.rbegin() >= stored.vocabulary_size) {
    return sources.pretrained->Fault(
        "has tokens that its embedding lacks; use the files of one model");
  }
  if (tokens > size || tokens == 0) {
    return FieldError(
        "data.tokenizer",
        absl::StrCat("has ", tokens, " tokens, and the model has room for ",
                     size, "; use the model's own tokenizer"));
  }
  const auto choose = [&](std::optional<int> given, std::optional<int> usual) {
    return original.empty() && given >= 0 && given < size ? given : usual;
  };
  if (const auto id = choose(stored.tokens.pad, tokenizer.PadId())) {
    info.mutable_summary()->set_pad_id(*id);
  }
  if (const auto id = choose(stored.tokens.begin, tokenizer.BeginId())) {
    info.set_begin_id(*id);
  }
  if (const auto id = choose(stored.tokens.end, tokenizer.EndId())) {
    info.set_end_id(*id);
  }
  if (const auto id = tokenizer.MaskId()) info.set_mask_id(*id);
  info.mutable_summary()->set_vocabulary_size(size);
  info.set_prefix_tokens(static_cast<int>(tokenizer.frame.before.size()));
  info.set_suffix_tokens(static_cast<int>(tokenizer.frame.after.size()));
  return tokenizer;
}

absl::Status RequireMaskToken(const internal::CorpusInfo& info) {
  if (info.has_mask_id()) return absl::OkStatus();
  return FieldError("data.tokenizer",
                    "has no [MASK] or <mask> token; give one that has");
}

void NoteTokenBytes(const Tokenizer& tokenizer, internal::CorpusInfo& info) {
  if (!tokenizer.model->BytesOf("")) return;
  for (const std::string& token : tokenizer.tokens) {
    info.add_token_bytes(*tokenizer.model->BytesOf(token));
  }
  for (const AddedToken& token : tokenizer.added) {
    info.set_token_bytes(token.id, 0);
  }
}

int64_t CountUnknown(const Tokenizer& tokenizer, const Ids& ids) {
  return std::ranges::count(ids, tokenizer.unknown_id.value_or(-1));
}

absl::StatusOr<EncodedRow> EncodeSequence(const Tokenizer& tokenizer,
                                          const Row& row, int max_length) {
  ASSIGN_OR_RETURN(std::optional<Ids> given, GivenIds(tokenizer, row));
  if (given && given->empty()) {
    return absl::InvalidArgumentError(
        "has no token ids; add some, or remove the row");
  }
  Encoding encoding =
      given ? CutIds(tokenizer, *std::move(given), row.first_length, max_length)
            : tokenizer.Encode(row.fields, max_length);
  if (encoding.ids.empty()) {
    return absl::InvalidArgumentError(
        "has no tokens; use a tokenizer that starts each text with one, as "
        "BERT's does");
  }
  EncodedRow encoded{
      .examples = {{.length = static_cast<int32_t>(encoding.ids.size()),
                    .first_length = encoding.first_length}},
      .unknown = CountUnknown(tokenizer, encoding.ids),
      .uncut_length = encoding.uncut_length};
  encoded.tokens = std::move(encoding.ids);
  return encoded;
}

std::vector<Example> SplitEvenly(int64_t size, int64_t most, bool keep_empty) {
  const int64_t count =
      std::max<int64_t>(CeilDivide(size, most), keep_empty ? 1 : 0);
  std::vector<Example> parts;
  for (int64_t part = 0; part < count; ++part) {
    const int64_t begin = size * part / count;
    const auto length = static_cast<int32_t>(size * (part + 1) / count - begin);
    parts.push_back({.begin = begin, .length = length, .first_length = length});
  }
  return parts;
}

PackedBatch PackTokens(const Corpus& corpus, std::span<const Example> examples,
                       BatchSeed seed) {
  PackedBatch batch;
  const auto add = [&](std::string_view name) -> PackedBatch::Ints& {
    return batch.AddInput<PackedBatch::Ints>(name, {.per_token = 1});
  };
  auto& ids = add(field::kIds);
  auto& positions = add(field::kPositions);
  auto& types = add(field::kTokenTypes);
  auto& seeds = add(field::kDropoutSeeds);
  for (const Example& example : examples) {
    const std::span<const int32_t> tokens = corpus.TokensOf(example);
    const uint64_t row_seed = seed.OfRow(example);
    for (int position = 0; position < example.length; ++position) {
      ids.push_back(tokens[position]);
      positions.push_back(position);
      types.push_back(position < example.first_length ? 0 : 1);
      seeds.push_back(static_cast<int64_t>(Combine(row_seed, position) >> 32));
    }
    batch.AddRow(example.length);
  }
  return batch;
}

}  // namespace rankfold
