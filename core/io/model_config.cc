#include "core/io/model_config.h"

#include <algorithm>

#include "common/job_states.h"
#include "common/json.h"
#include "core/plan/stored_config.h"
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

Json Transformer(const v1::Plan& plan, const internal::CorpusInfo& corpus) {
  const v1::ModelSpec& model = plan.spec().model();
  const auto id = [](bool has, int value) {
    return has ? Json(value) : Json();
  };
  Json config = {
      {"vocab_size", plan.data().vocabulary_size()},
      {"num_hidden_layers", model.blocks()},
      {"num_attention_heads", model.heads()},
      {"intermediate_size", model.feed_forward()},
      {"max_position_embeddings", model.positions()},
      {"pad_token_id", id(plan.data().has_pad_id(), plan.data().pad_id())},
      {"bos_token_id", id(corpus.has_begin_id(), corpus.begin_id())},
      {"eos_token_id", id(corpus.has_end_id(), corpus.end_id())}};
  if (model.architecture() == v1::ModelSpec::ARCHITECTURE_LLAMA) {
    config.update({{"architectures", Json::array({"LlamaForCausalLM"})},
                   {"num_key_value_heads", model.key_value_heads()},
                   {"hidden_act", "silu"},
                   {"attention_dropout", model.dropout()},
                   {"rms_norm_eps", model.norm_epsilon()},
                   {"rope_theta", model.rope_theta()},
                   {"tie_word_embeddings", model.tie_embeddings()}});
    return config;
  }
  const std::string family =
      model.architecture() == v1::ModelSpec::ARCHITECTURE_BERT ? "Bert"
                                                               : "Roberta";
  const char* head =
      HasMaskedHead(plan.spec()) ? "ForMaskedLM" : "ForSequenceClassification";
  config.update({{"architectures", Json::array({family + head})},
                 {"type_vocab_size", model.token_types()},
                 {"hidden_act", "gelu"},
                 {"hidden_dropout_prob", model.dropout()},
                 {"attention_probs_dropout_prob", model.dropout()},
                 {"layer_norm_eps", model.norm_epsilon()}});
  return config;
}

}  // namespace

std::string ModelConfig(const v1::Plan& plan, const LayerRanks& ranks,
                        const internal::CorpusInfo& corpus) {
  const v1::JobSpec& spec = plan.spec();
  const bool dlrm =
      spec.model().architecture() == v1::ModelSpec::ARCHITECTURE_DLRM;
  // Under its own name for the family, transformers would load a tensorised
  // model and leave its matrices random.
  Json config = {{"model_type", (ranks.empty() && !dlrm ? "" : "rankfold_") +
                                    ShortName(spec.model().architecture())},
                 {"hidden_size", spec.model().width()}};
  Json own = {{"format_version", kModelFormatVersion},
              {"task", ShortName(spec.task())}};
  if (dlrm) {
    config["bottom_layers"] = Array(spec.model().bottom_layers());
    config["top_layers"] = Array(spec.model().top_layers());
  } else {
    config.update(Transformer(plan, corpus));
    own["text_columns"] = Array(spec.data().text_columns());
    own["max_length"] = spec.data().max_length();
  }
  if (!spec.data().prompt().empty()) {
    own["prompt"] = spec.data().prompt();
    for (const std::string& label : plan.data().labels()) {
      own["label_words"][label] = spec.data().label_words().at(label);
    }
  }
  for (int id = 0; id < plan.data().labels_size(); ++id) {
    config["id2label"][std::to_string(id)] = plan.data().labels(id);
    config["label2id"][plan.data().labels(id)] = id;
  }
  own["layers"] = TensorTrainLayers(plan, ranks);
  config["rankfold"] = own;
  return config.dump(2) + "\n";
}

}  // namespace rankfold
