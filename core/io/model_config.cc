#include "core/io/model_config.h"

#include <algorithm>

#include "common/json.h"
#include "core/plan/bert_layout.h"
#include "nlohmann/json.hpp"

namespace rankfold {
namespace {

using Json = nlohmann::ordered_json;

template <typename Items>
Json Array(const Items& items) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(item);
  return array;
}

Json TensorTrainLayers(const v1::Plan& plan, const LayerRanks& ranks) {
  Json layers = Json::object();
  for (const v1::LayerPlan& layer : plan.layers()) {
    if (!ranks.contains(layer.name())) continue;
    layers[layer.name()] = {{"format", ShortName(layer.format())},
                            {"rows", layer.rows()},
                            {"columns", layer.columns()},
                            {"row_modes", Array(layer.row_modes())},
                            {"column_modes", Array(layer.column_modes())},
                            {"ranks", ranks.at(layer.name())}};
  }
  return layers;
}

}  // namespace

std::string ModelConfig(const v1::Plan& plan, const LayerRanks& ranks,
                        const Vocabulary& vocabulary) {
  const v1::ModelSpec& model = plan.spec().model();
  Json names = Json::object();
  Json ids = Json::object();
  for (int id = 0; id < plan.data().labels_size(); ++id) {
    names[std::to_string(id)] = plan.data().labels(id);
    ids[plan.data().labels(id)] = id;
  }
  const auto pad = std::ranges::find(vocabulary, "[PAD]");
  const Json config = {
      // Under the name "bert", transformers would load a tensorised model and
      // leave its matrices random.
      {"model_type", ranks.empty() ? "bert" : "rankfold_bert"},
      {"architectures", {"BertForSequenceClassification"}},
      {"vocab_size", vocabulary.size()},
      {"hidden_size", model.width()},
      {"num_hidden_layers", model.blocks()},
      {"num_attention_heads", model.heads()},
      {"intermediate_size", model.feed_forward()},
      {"max_position_embeddings", model.positions()},
      {"type_vocab_size", bert::kTokenTypes},
      {"hidden_act", "gelu"},
      {"hidden_dropout_prob", model.dropout()},
      {"attention_probs_dropout_prob", model.dropout()},
      {"layer_norm_eps", bert::kNormEpsilon},
      {"pad_token_id",
       pad == vocabulary.end() ? Json() : Json(pad - vocabulary.begin())},
      {"id2label", names},
      {"label2id", ids},
      {"rankfold",
       {{"format_version", kModelFormatVersion},
        {"task", ShortName(plan.spec().task())},
        {"text_columns", Array(plan.spec().data().text_columns())},
        {"layers", TensorTrainLayers(plan, ranks)}}}};
  return config.dump(2) + "\n";
}

std::string TokenizerConfig(const v1::DataSpec& data) {
  const Json config = {{"tokenizer_class", "BertTokenizer"},
                       {"do_lower_case", data.lowercase()},
                       {"model_max_length", data.max_length()}};
  return config.dump(2) + "\n";
}

}  // namespace rankfold
