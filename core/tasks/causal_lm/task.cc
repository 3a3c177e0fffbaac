// Predicts the next token.

#include <algorithm>
#include <optional>
#include <utility>

#include "common/job_states.h"
#include "common/status.h"
#include "core/data/token_ids.h"
#include "core/tasks/common/text.h"

namespace rankfold {
namespace {

// Each part of a text is followed by the token that its last one predicts.
struct ContinuationEncoder {
  absl::StatusOr<EncodedRow> operator()(const Row& row) {
    EncodedRow encoded{.tokens = row.follows ? last : tokenizer.frame.before,
                       .lookahead = 1};
    Ids& tokens = encoded.tokens;
    ASSIGN_OR_RETURN(std::optional<Ids> given, GivenIds(tokenizer, row));
    if (given) {
      tokens = *std::move(given);
    } else {
      const Ids text = tokenizer.Tokenize(row.fields[0]);
      tokens.insert(tokens.end(), text.begin(), text.end());
      if (!row.partial && !scoring && end_id) tokens.push_back(*end_id);
    }
    last.assign(tokens.end() - (tokens.empty() ? 0 : 1), tokens.end());
    encoded.examples = SplitEvenly(std::max<int64_t>(std::ssize(tokens) - 1, 0),
                                   max_length, scoring);
    encoded.unknown = CountUnknown(tokenizer, tokens);
    return encoded;
  }

  Tokenizer tokenizer;
  int max_length;
  bool scoring;
  std::optional<int32_t> end_id;
  // The last token of the row before, if it had one.
  Ids last;
};

class CausalLm : public Task {
 public:
  CausalLm()
      : Task({.rows = {RowFormat::Inputs::kDocument, RowFormat::Label::kNone},
              .keys = TextKeys()}) {}

  void Resolve(v1::JobSpec& spec, SpecChecks& checks) const override {
    ResolveText(row_format(), spec, checks);
  }

  HeadSpec Head(const v1::DataSpec& data,
                const v1::DataSummary& summary) const override {
    return {HeadKind::kCausalLm};
  }

  absl::StatusOr<RowEncoder> MakeEncoder(
      const EncoderSources& sources,
      internal::CorpusInfo& info) const override {
    ASSIGN_OR_RETURN(
        Tokenizer tokenizer,
        PrepareTokenizer(sources, {.byte_pairs = true, .ends_texts = false},
                         info));
    NoteTokenBytes(tokenizer, info);
    ContinuationEncoder encoder{std::move(tokenizer),
                                sources.spec.data().max_length(),
                                !ReadsLabels(sources.spec)};
    if (info.has_end_id()) encoder.end_id = info.end_id();
    return encoder;
  }

  int64_t AnswersIn(const Corpus& corpus,
                    const Example& example) const override {
    return example.length;
  }

  PackedBatch Pack(const Corpus& corpus, std::span<const Example> examples,
                   BatchSeed seed) const override {
    PackedBatch batch = PackTokens(corpus, examples, seed);
    auto& labels =
        batch.AddTarget<PackedBatch::Ints>(field::kLabels, {.per_token = 1});
    for (const Example& example : examples) {
      if (example.length == 0) continue;
      const auto next =
          corpus.tokens.subspan(example.begin + 1, example.length);
      labels.insert(labels.end(), next.begin(), next.end());
    }
    return batch;
  }
};

}  // namespace

const Task& CausalLmTask() {
  static const auto* const instance = new CausalLm();
  return *instance;
}

}  // namespace rankfold
