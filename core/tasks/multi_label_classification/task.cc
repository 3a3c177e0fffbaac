// Gives a text, or a pair, any number of labels.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "common/job_states.h"
#include "common/status.h"
#include "common/text.h"
#include "core/tasks/common/classes.h"
#include "core/tasks/common/text.h"
#include "core/tasks/multi_label_classification/label_set.h"

namespace rankfold {
namespace {

struct LabelSetEncoder {
  absl::StatusOr<EncodedRow> operator()(const Row& row) const {
    ASSIGN_OR_RETURN(EncodedRow encoded,
                     EncodeSequence(tokenizer, row, max_length));
    encoded.targets = {-1};
    if (!row.labels) return encoded;
    for (const std::string& label : *row.labels) {
      const auto found = ids.find(label);
      if (found == ids.end()) {
        return absl::InvalidArgumentError(
            absl::StrCat("the model has no label ", Quote(label),
                         "; correct it, or add it to data.labels and train"));
      }
      encoded.classes.push_back(found->second);
    }
    encoded.targets = {static_cast<int32_t>(encoded.classes.size())};
    encoded.targets.insert(encoded.targets.end(), encoded.classes.begin(),
                           encoded.classes.end());
    return encoded;
  }

  Tokenizer tokenizer;
  int max_length;
  absl::flat_hash_map<std::string, int32_t> ids;
};

// The logit of the share of all labels that a row has. From 0, a new head would
// first have to learn that most are absent.
double PriorLogit(const v1::DataSummary& data) {
  if (data.label_counts().empty()) return 0;
  const auto present = static_cast<double>(
      std::reduce(data.label_counts().begin(), data.label_counts().end()));
  const auto all = static_cast<double>(
      (data.train_rows() - data.unlabelled_rows()) * data.labels_size());
  return std::log((present + 1) / (all - present + 1));
}

class MultiLabelClassification : public Task {
 public:
  MultiLabelClassification()
      : Task({.rows = {RowFormat::Inputs::kTextOrPair, RowFormat::Label::kSet},
              .keys =
                  TextKeys({"label_columns", "label_separator", "multi_hot"}),
              .trains_head = true}) {}

  void Resolve(v1::JobSpec& spec, SpecChecks& checks) const override {
    ResolveText(row_format(), spec, checks);
    const v1::DataSpec& data = spec.data();
    if (!data.label_columns().empty()) {
      constexpr char kWhen[] = "with data.label_columns";
      checks.Unused("data.label_column", !data.label_column().empty(), kWhen);
      checks.Unused("data.label_separator", !data.label_separator().empty(),
                    kWhen);
      checks.Unused("data.multi_hot", data.has_multi_hot(), kWhen);
    }
    if (Trains(spec) && !spec.model().pretrained().empty()) {
      v1::TrainingSpec& training = *spec.mutable_training();
      SET_DEFAULT(training, batch_size, 32);
    }
  }

  HeadSpec Head(const v1::DataSpec& data,
                const v1::DataSummary& summary) const override {
    return {.kind = HeadKind::kSequence,
            .outputs = summary.labels_size(),
            .problem_type = "multi_label_classification",
            .output_shift = PriorLogit(summary)};
  }

  bool KeepsOutputLayer(const StoredConfig& stored,
                        const v1::Plan& plan) const override {
    return HasSameClasses(OutputsFor(*this, stored), plan);
  }

  absl::StatusOr<RowEncoder> MakeEncoder(
      const EncoderSources& sources,
      internal::CorpusInfo& info) const override {
    const v1::DataSpec& data = sources.spec.data();
    const auto& named =
        data.label_columns().empty() ? data.labels() : data.label_columns();
    const Pretrained* model = sources.pretrained;
    ASSIGN_OR_RETURN(
        const std::vector<std::string> labels,
        ChooseClasses(sources.spec,
                      named.empty() ? sources.training_classes
                                    : std::vector<std::string>(named.begin(),
                                                               named.end()),
                      model == nullptr ? std::vector<std::string>()
                                       : OutputsFor(*this, model->config())));
    RETURN_IF_ERROR(
        SetClasses(labels, std::numeric_limits<size_t>::max(), info));
    if (model != nullptr && !Trains(sources.spec)) {
      info.mutable_summary()->set_threshold(model->config().threshold);
    }
    ASSIGN_OR_RETURN(Tokenizer tokenizer, PrepareTokenizer(sources, {}, info));
    LabelSetEncoder encoder{std::move(tokenizer), info.detected().max_length()};
    for (const std::string& label : labels) {
      encoder.ids.emplace(label, encoder.ids.size());
    }
    // A number that is no label itself stands for that one of the spec's.
    for (int i = 0; i < data.labels_size(); ++i) {
      if (encoder.ids.contains(data.labels(i))) {
        encoder.ids.emplace(absl::StrCat(i),
                            int32_t{encoder.ids[data.labels(i)]});
      }
    }
    return encoder;
  }

  PackedBatch Pack(const Corpus& corpus, std::span<const Example> examples,
                   BatchSeed seed) const override {
    PackedBatch batch = PackTokens(corpus, examples, seed);
    const int width = corpus.info.summary().labels_size();
    auto& values =
        batch.AddTarget<PackedBatch::Reals>(field::kValues, {.per_row = width});
    for (const Example& example : examples) {
      const auto labels = LabelSetOf(corpus, example);
      const size_t first = values.size();
      values.resize(first + width, labels ? 0 : NAN);
      if (!labels) continue;
      for (const int32_t label : *labels) values[first + label] = 1;
    }
    return batch;
  }
};

}  // namespace

const Task& MultiLabelClassificationTask() {
  static const auto* const instance = new MultiLabelClassification();
  return *instance;
}

}  // namespace rankfold
