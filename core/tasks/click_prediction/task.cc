// Gives a row of numbers and categories one of two labels.

#include <bit>
#include <limits>

#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/line_reader.h"
#include "core/tasks/click_prediction/feature_encoder.h"
#include "core/tasks/common/classes.h"

namespace rankfold {
namespace {

class ClickPrediction : public Task {
 public:
  ClickPrediction()
      : Task({.rows = {RowFormat::Inputs::kFeatures, RowFormat::Label::kClass},
              .keys = {"numeric_columns", "categorical_columns", "table_rows"},
              .epochs = 2}) {}

  void Resolve(v1::JobSpec& spec, SpecChecks& checks) const override {
    for (const int64_t rows : spec.data().table_rows()) {
      checks.Whole("data.table_rows", rows, 1,
                   std::numeric_limits<int32_t>::max());
    }
  }

  HeadSpec Head(const v1::DataSpec& data,
                const v1::DataSummary& summary) const override {
    return {HeadKind::kTabular};
  }

  absl::Status InheritColumns(const Pretrained& model,
                              v1::DataSpec& data) const override {
    return InheritFeatureColumns(model, data);
  }

  absl::StatusOr<RowEncoder> MakeEncoder(
      const EncoderSources& sources,
      internal::CorpusInfo& info) const override {
    if (sources.training_classes.size() > 2) {
      return DataError(
          sources.spec.data().train(),
          absl::StrCat(
              "has the labels ", QuoteList(sources.training_classes),
              ", and click_prediction needs two; check data.label_column"));
    }
    ASSIGN_OR_RETURN(const auto labels, ChooseClasses(sources));
    RETURN_IF_ERROR(SetClasses(labels, 2, info));
    return MakeFeatureEncoder(sources, info);
  }

  PackedBatch Pack(const Corpus& corpus, std::span<const Example> examples,
                   BatchSeed seed) const override {
    const int categories = corpus.info.summary().table_rows_size();
    PackedBatch batch;
    auto& ids =
        batch.AddInput<PackedBatch::Ints>(field::kIds, {.per_row = categories});
    auto& numbers = batch.AddInput<PackedBatch::Reals>(
        field::kNumbers, {.per_row = examples[0].length - categories});
    for (const Example& example : examples) {
      const std::span<const int32_t> tokens = corpus.TokensOf(example);
      ids.insert(ids.end(), tokens.begin(), tokens.begin() + categories);
      for (const int32_t bits : tokens.subspan(categories)) {
        numbers.push_back(std::bit_cast<float>(bits));
      }
      batch.AddRow(categories);
    }
    PackClasses(examples, batch);
    return batch;
  }

  bool KeepsOutputLayer(const StoredConfig& stored,
                        const v1::Plan& plan) const override {
    return HasSameClasses(stored.labels, plan);
  }
};

}  // namespace

const Task& ClickPredictionTask() {
  static const auto* const instance = new ClickPrediction();
  return *instance;
}

}  // namespace rankfold
