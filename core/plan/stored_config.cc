#include "core/plan/stored_config.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/json_file.h"
#include "common/status.h"
#include "core/plan/shapes.h"

namespace rankfold {
namespace {

using v1::ModelSpec;

template <typename Field>
void Assign(const Json& array, Field* field) {
  const std::vector<typename Field::value_type> items = array;
  field->Assign(items.begin(), items.end());
}

// Some models list several ids that end a text.
std::optional<int> IdOf(const Json& json, const char* key) {
  if (!json.contains(key) || json[key].is_null()) return std::nullopt;
  return (json[key].is_array() ? json[key].at(0) : json[key]).get<int>();
}

// Keeps sizes small enough that no product of them overflows.
bool IsSound(const v1::LayerPlan& layer) {
  const auto covers = [](const auto& modes, int64_t size) {
    double product = 1;
    for (const int mode : modes) product *= std::max(mode, 0);
    return !modes.empty() && modes.size() <= 8 && size > 0 &&
           size < int64_t{1} << 31 && product >= static_cast<double>(size) &&
           product <= 4.0 * static_cast<double>(size);
  };
  const bool table = layer.format() == v1::LayerPlan::FORMAT_TTM;
  return covers(layer.row_modes(), layer.rows()) &&
         covers(layer.column_modes(), layer.columns()) &&
         (!table || (layer.row_modes_size() == layer.column_modes_size() &&
                     layer.row_modes_size() > 1)) &&
         layer.ranks_size() + 1 ==
             layer.row_modes_size() + (table ? 0 : layer.column_modes_size()) &&
         std::ranges::all_of(layer.ranks(), [&](int rank) {
           return rank >= (table ? 1 : 0) && rank <= 512;
         });
}

class ConfigReader {
 public:
  ConfigReader(std::string_view name, const Json& json)
      : name_(name), json_(json) {}

  absl::StatusOr<StoredConfig> Read() && {
    ModelSpec& model = *config_.spec.mutable_model();
    const std::string type = json_.at("model_type");
    const std::string_view family = absl::StripPrefix(type, "rankfold_");
    ModelSpec::Architecture architecture{};
    if (!ModelSpec::Architecture_Parse(
            "ARCHITECTURE_" + absl::AsciiStrToUpper(family), &architecture) ||
        architecture == 0) {
      return Unsupported("model_type", "bert, roberta or llama");
    }
    model.set_architecture(architecture);
    ReadTask();
    if (json_.contains("rankfold")) RETURN_IF_ERROR(ReadOwn(json_["rankfold"]));
    model.set_width(json_.at("hidden_size"));
    if (architecture == ModelSpec::ARCHITECTURE_DLRM) {
      Assign(json_.at("bottom_layers"), model.mutable_bottom_layers());
      Assign(json_.at("top_layers"), model.mutable_top_layers());
      return std::move(config_);
    }
    model.set_blocks(json_.at("num_hidden_layers"));
    model.set_heads(json_.at("num_attention_heads"));
    model.set_feed_forward(json_.at("intermediate_size"));
    model.set_positions(json_.at("max_position_embeddings"));
    config_.vocabulary_size = json_.at("vocab_size");
    if (config_.vocabulary_size < 1 || config_.vocabulary_size > 1'000'000) {
      return Unsupported("vocab_size", "1 to 1000000");
    }
    config_.pad_id = IdOf(json_, "pad_token_id");
    config_.begin_id = IdOf(json_, "bos_token_id");
    config_.end_id = IdOf(json_, "eos_token_id");
    RETURN_IF_ERROR(architecture == ModelSpec::ARCHITECTURE_LLAMA
                        ? ReadLlama(model)
                        : ReadEncoder(model));
    return std::move(config_);
  }

 private:
  absl::Status Unsupported(const char* key, std::string_view supported) const {
    return Error(absl::StatusCode::kInvalidArgument, "INVALID_DATA",
                 absl::StrCat(Printable(name_, 200), ": ", key, " is ",
                              Printable(json_.value(key, Json()).dump(), 100),
                              ", and Rankfold supports only ", supported,
                              "; choose another model"));
  }

  absl::Status Require(const char* key, const Json& value) const {
    if (ValueOr(json_, key, value) == value) return absl::OkStatus();
    return Unsupported(key, value.dump());
  }

  void ReadTask() {
    const std::string head =
        ValueOr(json_, "architectures", Json::array()).dump();
    if (absl::StrContains(head, "ForMaskedLM")) {
      config_.spec.set_task(v1::TASK_MASKED_LM);
    }
    if (absl::StrContains(head, "ForCausalLM")) {
      config_.spec.set_task(v1::TASK_CAUSAL_LM);
    }
    if (absl::StrContains(head, "ForSequenceClassification")) {
      config_.spec.set_task(v1::TASK_TEXT_CLASSIFICATION);
    } else if (config_.spec.model().architecture() !=
               ModelSpec::ARCHITECTURE_DLRM) {
      return;
    }
    // Such a head does not give one of its labels, so it is of no use here.
    constexpr char kSingle[] = "single_label_classification";
    if (ValueOr<std::string>(json_, "problem_type", kSingle) != kSingle) return;
    ReadLabels();
  }

  void ReadLabels() {
    // transformers leaves out its default of two, and calls unnamed labels
    // LABEL_0...
    config_.labels.clear();
    const Json names = ValueOr(json_, "id2label", Json{{"0", "0"}, {"1", "1"}});
    for (size_t id = 0; id < names.size(); ++id) {
      const std::string number = std::to_string(id);
      const std::string label = names.at(number);
      config_.labels.push_back(label == "LABEL_" + number ? number : label);
    }
  }

  absl::Status ReadOwn(const Json& own) {
    v1::Task task{};
    if (own.at("format_version") != kModelFormatVersion ||
        !v1::Task_Parse(
            "TASK_" + absl::AsciiStrToUpper(own.at("task").get<std::string>()),
            &task)) {
      return Error(
          absl::StatusCode::kInvalidArgument, "INVALID_DATA",
          absl::StrCat(Printable(name_, 200),
                       ": a newer Rankfold wrote it; upgrade the server"));
    }
    config_.spec.set_task(task);
    v1::DataSpec& data = *config_.spec.mutable_data();
    Assign(ValueOr(own, "text_columns", Json::array()),
           data.mutable_text_columns());
    if (own.contains("prompt")) {
      data.set_prompt(own["prompt"].get<std::string>());
      for (const auto& [label, word] :
           own.at("label_words").get_ref<const Json::object_t&>()) {
        (*data.mutable_label_words())[label] = word.get<std::string>();
      }
      ReadLabels();
    }
    if (own.contains("max_length")) data.set_max_length(own["max_length"]);
    for (const auto& [name, entry] :
         own.at("layers").get_ref<const Json::object_t&>()) {
      v1::LayerPlan& layer = config_.tensorised[name];
      layer = PlanDense(name, 0, 0);
      layer.set_rows(entry.at("rows"));
      layer.set_columns(entry.at("columns"));
      layer.set_format(entry.at("format") == "ttm" ? v1::LayerPlan::FORMAT_TTM
                                                   : v1::LayerPlan::FORMAT_TT);
      Assign(entry.at("row_modes"), layer.mutable_row_modes());
      Assign(entry.at("column_modes"), layer.mutable_column_modes());
      Assign(entry.at("ranks"), layer.mutable_ranks());
      if (!IsSound(layer)) {
        return Error(
            absl::StatusCode::kInvalidArgument, "INVALID_DATA",
            absl::StrCat(Printable(name_, 200), ": the modes and ranks of ",
                         Quote(name),
                         " do not fit together; download the model again"));
      }
      for (const Shape& core : CoreShapes(layer, layer.ranks())) {
        layer.set_parameters(layer.parameters() + Product(core));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadEncoder(ModelSpec& model) {
    RETURN_IF_ERROR(Require("hidden_act", "gelu"));
    RETURN_IF_ERROR(Require("position_embedding_type", "absolute"));
    RETURN_IF_ERROR(Require("is_decoder", false));
    RETURN_IF_ERROR(Require("tie_word_embeddings", true));
    model.set_norm_epsilon(ValueOr(json_, "layer_norm_eps", 1e-12));
    model.set_token_types(ValueOr(json_, "type_vocab_size", 2));
    model.set_dropout(ValueOr(json_, "hidden_dropout_prob", 0.1));
    return absl::OkStatus();
  }

  absl::Status ReadLlama(ModelSpec& model) {
    RETURN_IF_ERROR(Require("hidden_act", "silu"));
    RETURN_IF_ERROR(Require("attention_bias", false));
    RETURN_IF_ERROR(Require("mlp_bias", false));
    RETURN_IF_ERROR(
        Require("head_dim", model.width() / std::max(model.heads(), 1)));
    double theta = ValueOr(json_, "rope_theta", 10000.0);
    // The second is the name since transformers 5.
    for (const char* key : {"rope_scaling", "rope_parameters"}) {
      const Json rope = ValueOr(json_, key, Json::object());
      if (ValueOr(rope, "rope_type",
                  ValueOr<std::string>(rope, "type", "default")) != "default") {
        return Unsupported(key, "unscaled rotary positions");
      }
      theta = ValueOr(rope, "rope_theta", theta);
    }
    model.set_rope_theta(theta);
    model.set_key_value_heads(
        ValueOr(json_, "num_key_value_heads", model.heads()));
    model.set_tie_embeddings(ValueOr(json_, "tie_word_embeddings", false));
    model.set_norm_epsilon(ValueOr(json_, "rms_norm_eps", 1e-6));
    model.set_dropout(ValueOr(json_, "attention_dropout", 0.0));
    return absl::OkStatus();
  }

  std::string_view name_;
  const Json& json_;
  StoredConfig config_;
};

}  // namespace

absl::StatusOr<StoredConfig> ReadStoredConfig(std::string_view name,
                                              std::string_view text) {
  return ReadJson(name, text, [&](const Json& json) {
    return ConfigReader(name, json).Read();
  });
}

}  // namespace rankfold
