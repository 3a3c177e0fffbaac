// Fills in hidden tokens.

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/errors.h"
#include "common/hash.h"
#include "common/job_states.h"
#include "common/status.h"
#include "core/data/token_ids.h"
#include "core/tasks/common/text.h"

namespace rankfold {
namespace {

Ids WithoutFrame(Ids ids, const Frame& frame) {
  if (std::ranges::mismatch(frame.before, ids).in1 == frame.before.end()) {
    ids.erase(ids.begin(), ids.begin() + std::ssize(frame.before));
  }
  if (ids.size() >= frame.after.size() &&
      std::ranges::equal(frame.after,
                         std::span(ids).last(frame.after.size()))) {
    ids.resize(ids.size() - frame.after.size());
  }
  return ids;
}

// A long text makes several examples, each with the tokenizer's frame.
absl::StatusOr<EncodedRow> Encode(const Tokenizer& tokenizer, const Row& row,
                                  int max_length, bool scoring) {
  const Frame& frame = tokenizer.frame;
  ASSIGN_OR_RETURN(std::optional<Ids> given, GivenIds(tokenizer, row));
  const Ids text = given ? WithoutFrame(*std::move(given), frame)
                         : tokenizer.Tokenize(row.fields[0]);
  const auto framing =
      static_cast<int32_t>(frame.before.size() + frame.after.size());
  EncodedRow encoded{
      .examples = SplitEvenly(std::ssize(text), max_length - framing, scoring)};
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
  encoded.unknown = CountUnknown(tokenizer, tokens);
  return encoded;
}

// Hides a fixed share of a row's text, so that a batch's labels are bounded.
// As in BERT, training leaves a tenth of those as they are, and makes a tenth
// random.
void Mask(const internal::CorpusInfo& info, size_t row, uint64_t row_seed,
          bool training, PackedBatch& batch) {
  auto& ids = batch.ints(field::kIds);
  auto& places = batch.ints(field::kTargetTokens);
  auto& labels = batch.ints(field::kLabels);
  const int64_t first = batch.offsets()[row] + info.prefix_tokens();
  const int64_t size = batch.offsets()[row + 1] - info.suffix_tokens() - first;
  const int64_t hidden =
      std::max<int64_t>(1, std::llround(info.detected().mask_probability() *
                                        static_cast<double>(size)));
  for (int64_t i = 0; i < std::min(hidden, size); ++i) {
    const int64_t place =
        first + static_cast<int64_t>(Shuffled(i, size, row_seed));
    places.push_back(place);
    labels.push_back(ids[place]);
    const uint64_t draw = Combine(~row_seed, i);
    if (!training || draw % 10 > 1) {
      ids[place] = info.mask_id();
    } else if (draw % 10 == 1) {
      ids[place] =
          static_cast<int64_t>(draw / 10 % info.summary().vocabulary_size());
    }
  }
}

class MaskedLm : public Task {
 public:
  MaskedLm()
      : Task({.rows = {RowFormat::Inputs::kDocument, RowFormat::Label::kNone},
              .keys = TextKeys({"mask_probability"})}) {}

  void Resolve(v1::JobSpec& spec, SpecChecks& checks) const override {
    ResolveText(row_format(), spec, checks);
    v1::DataSpec& data = *spec.mutable_data();
    SET_DEFAULT(data, mask_probability, 0.15);
    checks.Real("data.mask_probability", data.mask_probability(), kTiny, 1);
  }

  HeadSpec Head(const v1::DataSpec& data,
                const v1::DataSummary& summary) const override {
    return {HeadKind::kMaskedLm};
  }

  absl::StatusOr<RowEncoder> MakeEncoder(
      const EncoderSources& sources,
      internal::CorpusInfo& info) const override {
    const v1::DataSpec& data = sources.spec.data();
    if (HasTokenIds(data) && data.tokenizer().empty() &&
        sources.pretrained == nullptr) {
      return FieldError("data.tokenizer",
                        "is required with input_ids, for the id of the mask; "
                        "name the one that made them");
    }
    ASSIGN_OR_RETURN(Tokenizer tokenizer,
                     PrepareTokenizer(sources, {.byte_pairs = true}, info));
    RETURN_IF_ERROR(RequireMaskToken(info));
    NoteTokenBytes(tokenizer, info);
    return [tokenizer = std::move(tokenizer),
            length = sources.spec.data().max_length(),
            scoring = !ReadsLabels(sources.spec)](const Row& row) {
      return Encode(tokenizer, row, length, scoring);
    };
  }

  PackedBatch Pack(const Corpus& corpus, std::span<const Example> examples,
                   BatchSeed seed) const override {
    PackedBatch batch = PackTokens(corpus, examples, seed);
    // Each row rounds its share up by less than one.
    const PackedBatch::Extent extent{
        .per_row = 1, .per_token = corpus.info.detected().mask_probability()};
    batch.AddInput<PackedBatch::Ints>(field::kTargetTokens, extent);
    batch.AddTarget<PackedBatch::Ints>(field::kLabels, extent);
    for (size_t row = 0; row < examples.size(); ++row) {
      Mask(corpus.info, row, seed.OfRow(examples[row]),
           seed.step != kEvaluation, batch);
    }
    return batch;
  }
};

}  // namespace

const Task& MaskedLmTask() {
  static const auto* const instance = new MaskedLm();
  return *instance;
}

}  // namespace rankfold
