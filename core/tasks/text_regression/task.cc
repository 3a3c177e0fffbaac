// Gives a text, or a pair, a real number.

#include <bit>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/job_states.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/line_reader.h"
#include "core/data/values.h"
#include "core/tasks/common/text.h"

namespace rankfold {
namespace {

// So that its square, and so the loss, is finite in FP32.
constexpr double kLargestLabel = 1e18;

absl::StatusOr<float> ParseLabel(const std::string& text) {
  const absl::StatusOr<double> number = ParseNumber(text);
  if (number.ok() && std::abs(*number) <= kLargestLabel) {
    return static_cast<float>(*number);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the label ", Quote(text),
      " is not a plain number within 1e18 of 0; write it like 1234.5, empty it "
      "to skip the row, or use text_classification"));
}

absl::Status MeasureLabels(const EncoderSources& sources,
                           v1::DataSummary& summary) {
  // Welford's sums, which stay exact when the mean is far from 0.
  double count = 0;
  double mean = 0;
  double squares = 0;
  RETURN_IF_ERROR(sources.training_rows([&](const Row& row) -> absl::Status {
    if (row.label.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const double value, ParseLabel(row.label));
    const double step = value - mean;
    mean += step / ++count;
    squares += step * (value - mean);
    return absl::OkStatus();
  }));
  const double deviation = std::sqrt(squares / count);
  if (deviation < 1 / kLargestLabel) {
    return DataError(
        sources.spec.data().train(),
        absl::StrCat("every training row has the label ", mean,
                     ", to seven digits; add rows with other values, subtract "
                     "a constant, or check data.label_column"));
  }
  // Rounded, so that the order of the rows does not show.
  const double unit = std::exp2(std::floor(std::log2(deviation)) - 10);
  summary.set_label_mean(std::round(mean / unit) * unit);
  summary.set_label_deviation(std::round(deviation / unit) * unit);
  return absl::OkStatus();
}

class TextRegression : public Task {
 public:
  TextRegression()
      : Task({.rows = {RowFormat::Inputs::kTextOrPair,
                       RowFormat::Label::kNumber},
              .keys = TextKeys(),
              .trains_head = true}) {}

  void Resolve(v1::JobSpec& spec, SpecChecks& checks) const override {
    ResolveText(row_format(), spec, checks);
    // As in BERT's recipe for fine-tuning. Scored data sets are small, and the
    // presets' batches would leave them only a few hundred steps.
    if (Trains(spec) && !spec.model().pretrained().empty()) {
      v1::TrainingSpec& training = *spec.mutable_training();
      SET_DEFAULT(training, batch_size, 16);
    }
  }

  // A job that does not train has no labels, and uses the stored head as it is.
  HeadSpec Head(const v1::DataSpec& data,
                const v1::DataSummary& summary) const override {
    return {.kind = HeadKind::kSequence,
            .outputs = 1,
            .problem_type = "regression",
            .output_scale =
                summary.has_label_deviation() ? summary.label_deviation() : 1,
            .output_shift = summary.label_mean()};
  }

  bool Recognises(const HeadSpec& stored) const override {
    return Task::Recognises(stored) && stored.outputs == 1;
  }

  bool KeepsOutputLayer(const StoredConfig& stored,
                        const v1::Plan& plan) const override {
    return stored.head && Recognises(*stored.head);
  }

  absl::StatusOr<RowEncoder> MakeEncoder(
      const EncoderSources& sources,
      internal::CorpusInfo& info) const override {
    if (Trains(sources.spec)) {
      RETURN_IF_ERROR(MeasureLabels(sources, *info.mutable_summary()));
    }
    ASSIGN_OR_RETURN(Tokenizer tokenizer, PrepareTokenizer(sources, {}, info));
    return [tokenizer = std::move(tokenizer),
            length = info.detected().max_length()](
               const Row& row) -> absl::StatusOr<EncodedRow> {
      ASSIGN_OR_RETURN(const float value,
                       row.label.empty() ? NAN : ParseLabel(row.label));
      ASSIGN_OR_RETURN(EncodedRow encoded,
                       EncodeSequence(tokenizer, row, length));
      encoded.targets = {std::bit_cast<int32_t>(value)};
      return encoded;
    };
  }

  PackedBatch Pack(const Corpus& corpus, std::span<const Example> examples,
                   BatchSeed seed) const override {
    PackedBatch batch = PackTokens(corpus, examples, seed);
    auto& values =
        batch.AddTarget<PackedBatch::Reals>(field::kValues, {.per_row = 1});
    for (const Example& example : examples) {
      values.push_back(std::bit_cast<float>(corpus.TargetsOf(example, 1)[0]));
    }
    return batch;
  }
};

}  // namespace

const Task& TextRegressionTask() {
  static const auto* const instance = new TextRegression();
  return *instance;
}

}  // namespace rankfold
