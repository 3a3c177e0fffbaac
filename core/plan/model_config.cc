#include "core/plan/model_config.h"

#include <optional>
#include <vector>

#include "common/json.h"
#include "core/families/registry.h"
#include "core/plan/planned_model.h"
#include "core/schema/weight_formats.h"

namespace rankfold {
namespace {

OrderedJson TensorTrainLayers(const v1::Plan& plan, const LayerRanks& ranks) {
  OrderedJson layers = OrderedJson::object();
  for (const v1::LayerPlan& layer : plan.layers()) {
    if (!ranks.contains(layer.name())) continue;
    layers[layer.name()] = {{"format", ShortName(layer.format())},
                            {"rows", layer.rows()},
                            {"columns", layer.columns()},
                            {"row_modes", JsonArray(layer.row_modes())},
                            {"column_modes", JsonArray(layer.column_modes())},
                            {"ranks", ranks.at(layer.name())}};
  }
  return layers;
}

// Otherwise a model is written so that earlier readers can load it too.
bool NeedsLatestFormat(const v1::Plan& plan) {
  return IsRounded(plan.spec().output().weights()) ||
         plan.spec().model().pooling() == v1::ModelSpec::POOLING_MEAN;
}

// The part under "rankfold".
OrderedJson OwnConfig(const v1::Plan& plan, const LayerRanks& ranks) {
  const v1::DataSpec& data = plan.spec().data();
  OrderedJson own = {
      {"format_version", NeedsLatestFormat(plan) ? kModelFormatVersion : 1},
      {"task", ShortName(plan.spec().task())}};
  if (data.has_max_length()) {
    own["text_columns"] = JsonArray(data.text_columns());
    own["max_length"] = data.max_length();
  }
  if (!data.prompt().empty()) {
    own["prompt"] = data.prompt();
    for (const std::string& label : plan.data().labels()) {
      own["label_words"][label] = data.label_words().at(label);
    }
  }
  if (plan.spec().model().pooling() == v1::ModelSpec::POOLING_MEAN) {
    own["pooling"] = "mean";
  }
  own["layers"] = TensorTrainLayers(plan, ranks);
  return own;
}

std::optional<int> IdIf(bool has, int id) {
  return has ? std::optional(id) : std::nullopt;
}

}  // namespace

std::string ModelConfig(const v1::Plan& plan, const LayerRanks& ranks,
                        const internal::CorpusInfo& corpus) {
  const v1::ModelSpec& model = plan.spec().model();
  const Family& family = FamilyOf(model);
  const HeadSpec head = HeadOf(plan);
  // Under its own name for the family, transformers would load such a model
  // and leave its matrices or its head random.
  const bool loadable =
      ranks.empty() && family.traits().in_transformers &&
      model.pooling() != v1::ModelSpec::POOLING_MEAN &&
      plan.spec().output().weights() <= v1::OutputSpec::WEIGHTS_BF16;
  OrderedJson config = {{"model_type", (loadable ? "" : "rankfold_") +
                                           ShortName(model.architecture())}};
  config.update(
      family.WriteConfig(plan, head.kind,
                         {IdIf(plan.data().has_pad_id(), plan.data().pad_id()),
                          IdIf(corpus.has_begin_id(), corpus.begin_id()),
                          IdIf(corpus.has_end_id(), corpus.end_id())}));
  if (!head.problem_type.empty()) config["problem_type"] = head.problem_type;
  std::vector<std::string> labels(plan.data().labels().begin(),
                                  plan.data().labels().end());
  // transformers counts a head's outputs by their names.
  while (std::ssize(labels) < head.outputs) {
    labels.push_back("LABEL_" + std::to_string(labels.size()));
  }
  for (size_t id = 0; id < labels.size(); ++id) {
    config["id2label"][std::to_string(id)] = labels[id];
    config["label2id"][labels[id]] = id;
  }
  config["rankfold"] = OwnConfig(plan, ranks);
  return config.dump(2) + "\n";
}

}  // namespace rankfold
