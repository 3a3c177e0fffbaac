// ModernBERT (arXiv 2412.13663).

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "core/families/transformer.h"

namespace rankfold {
namespace {

constexpr char kModernWords[] = "model.embeddings.tok_embeddings";
constexpr char kGlobal[] = "full_attention";
constexpr char kLocal[] = "sliding_attention";

NormLayer UnbiasedNorm(std::string name) {
  return {std::move(name), NormLayer::Kind::kUnbiasedLayerNorm};
}

bool IsLocal(const v1::ModelSpec& model, int block) {
  return block % std::max(model.global_attention_every(), 1) != 0;
}

OrderedJson LayerTypes(const v1::ModelSpec& model) {
  OrderedJson types = OrderedJson::array();
  for (int i = 0; i < model.blocks(); ++i) {
    types.push_back(IsLocal(model, i) ? kLocal : kGlobal);
  }
  return types;
}

TransformerBlock ModernBlock(const v1::ModelSpec& model, int number) {
  const std::string at = absl::StrCat("model.layers.", number, ".");
  const int64_t width = model.width();
  const int64_t hidden = model.feed_forward();
  const auto linear = [&](const char* name, int64_t inputs, int64_t outputs) {
    return Matrix::Linear(at + name, inputs, outputs, /*bias=*/false);
  };
  return {.kind = TransformerBlock::Kind::kPreNormGeglu,
          .query = linear("attn.Wqkv", width, 3 * width),
          .attention_output = linear("attn.Wo", width, width),
          .attention_norm = UnbiasedNorm(number == 0 ? "" : at + "attn_norm"),
          .up = linear("mlp.Wi", width, 2 * hidden),
          .down = linear("mlp.Wo", hidden, width),
          .feed_forward_norm = UnbiasedNorm(at + "mlp_norm"),
          .reach = IsLocal(model, number) ? model.attention_window() / 2 : 0};
}

Head ModernHead(const v1::ModelSpec& model, const HeadSpec& spec) {
  const int width = model.width();
  Head head{.readout = Head::Readout::kTargetTokens,
            .dense = Matrix::Linear("head.dense", width, width, /*bias=*/false),
            .activation = Head::Activation::kGelu,
            .norm = UnbiasedNorm("head.norm"),
            .scored_tokens = spec.scored_tokens,
            .output_scale = spec.output_scale,
            .output_shift = spec.output_shift};
  if (spec.kind == HeadKind::kMaskedLm) {
    head.dense = head.dense->KeptDense(Matrix::Choice::kOnRequest,
                                       "it feeds the output layer");
    head.tied_bias = "decoder.bias";
    return head;
  }
  head.output = Matrix::Linear("classifier", width, spec.outputs).AsOutput();
  if (spec.kind == HeadKind::kSequence) {
    head.readout = model.pooling() == v1::ModelSpec::POOLING_MEAN
                       ? Head::Readout::kMean
                       : Head::Readout::kFirstToken;
  }
  return head;
}

absl::Status ReadAttention(const ConfigFile& file, v1::ModelSpec& model) {
  const Json& json = file.json();
  model.set_attention_window(ValueOr(json, "local_attention", 128));
  model.set_global_attention_every(
      ValueOr(json, "global_attn_every_n_layers", 3));
  if (const Json types = ValueOr(json, "layer_types", Json::array());
      !types.empty()) {
    if (std::ssize(types) == model.blocks() &&
        types != Json(LayerTypes(model))) {
      model.set_global_attention_every(static_cast<int>(
          std::find(types.begin() + 1, types.end(), kGlobal) - types.begin()));
    }
    if (std::ssize(types) != model.blocks() ||
        types != Json(LayerTypes(model))) {
      return file.Unsupported(
          "layer_types", "global blocks at equal distances, from the first");
    }
  }
  RETURN_IF_ERROR(file.Require("rope_scaling", nullptr));
  // transformers 5 gathers the two under this key.
  const Json rope = ValueOr(json, "rope_parameters", Json::object());
  const Json global = ValueOr(rope, kGlobal, Json::object());
  const Json local = ValueOr(rope, kLocal, Json::object());
  for (const Json& own : {global, local}) {
    RETURN_IF_ERROR(
        ConfigFile(file.name(), own).Require("rope_type", "default"));
  }
  model.set_rope_theta(ValueOr(global, "rope_theta",
                               ValueOr(json, "global_rope_theta", 160000.0)));
  model.set_local_rope_theta(
      ValueOr(local, "rope_theta", ValueOr(json, "local_rope_theta", 10000.0)));
  return absl::OkStatus();
}

class ModernBert : public Family {
 public:
  ModernBert()
      : Family({.heads = {HeadKind::kSequence, HeadKind::kMaskedLm,
                          HeadKind::kToken},
                .keys = TransformerKeys({"norm_epsilon", "rope_theta",
                                         "local_rope_theta", "attention_window",
                                         "global_attention_every"}),
                .prefix = "model.",
                .pools_by_mean = true,
                .needs_tokenizer_json = true}) {}

  void Resolve(const Preset& preset, v1::JobSpec& spec,
               SpecChecks& checks) const override {
    v1::ModelSpec& model = *spec.mutable_model();
    SET_DEFAULT(model, dropout, 0);
    ResolveTransformer(preset, spec, checks);
    SET_DEFAULT(model, norm_epsilon, 1e-5);
    SET_DEFAULT(model, rope_theta, 160000);
    SET_DEFAULT(model, local_rope_theta, 10000);
    SET_DEFAULT(model, attention_window, 128);
    SET_DEFAULT(model, global_attention_every, 3);
    CheckRotaryPositions(model, checks);
    checks.Real("model.local_rope_theta", model.local_rope_theta(), 1, 1e12);
    checks.Whole("model.attention_window", model.attention_window(), 2,
                 1 << 20);
    checks.Whole("model.global_attention_every", model.global_attention_every(),
                 1, 128);
  }

  ModelGraph Graph(const v1::Plan& plan, const HeadSpec& spec) const override {
    const v1::ModelSpec& model = plan.spec().model();
    const Matrix words = Matrix::Embedding(
        kModernWords, plan.data().vocabulary_size(), model.width());
    Transformer body{.heads = model.heads(),
                     .dropout = model.dropout(),
                     .words = spec.kind == HeadKind::kMaskedLm
                                  ? words.TiedToOutput()
                                  : words,
                     .rope_theta = model.rope_theta(),
                     .final_norm = UnbiasedNorm("model.final_norm"),
                     .local_rope_theta = model.local_rope_theta(),
                     .words_norm = UnbiasedNorm("model.embeddings.norm")};
    for (int i = 0; i < model.blocks(); ++i) {
      body.blocks.push_back(ModernBlock(model, i));
    }
    return {model.width(), model.norm_epsilon(), std::move(body),
            ModernHead(model, spec)};
  }

  absl::Status ReadConfig(const ConfigFile& file,
                          StoredConfig& config) const override {
    RETURN_IF_ERROR(ReadTransformer(file, {}, config));
    for (const char* key :
         {"attention_bias", "mlp_bias", "norm_bias", "classifier_bias"}) {
      RETURN_IF_ERROR(file.Require(key, false));
    }
    RETURN_IF_ERROR(file.Require("decoder_bias", true));
    RETURN_IF_ERROR(file.Require("tie_word_embeddings", true));
    RETURN_IF_ERROR(file.Require("hidden_activation", "gelu"));
    RETURN_IF_ERROR(file.Require("classifier_activation", "gelu"));
    const Json& json = file.json();
    v1::ModelSpec& model = *config.spec.mutable_model();
    model.set_norm_epsilon(ValueOr(json, "norm_eps", 1e-5));
    model.set_dropout(ValueOr(json, "attention_dropout", 0.0));
    model.set_pooling(ValueOr<std::string>(json, "classifier_pooling", "cls") ==
                              "mean"
                          ? v1::ModelSpec::POOLING_MEAN
                          : v1::ModelSpec::POOLING_FIRST_TOKEN);
    return ReadAttention(file, model);
  }

  OrderedJson WriteConfig(const v1::Plan& plan, HeadKind head,
                          const SpecialTokens& tokens) const override {
    const v1::ModelSpec& model = plan.spec().model();
    OrderedJson config = WriteTransformer(plan, {}, "ModernBert", head, tokens);
    config.update(
        {{"norm_eps", model.norm_epsilon()},
         {"attention_dropout", model.dropout()},
         {"local_attention", model.attention_window()},
         {"global_attn_every_n_layers", model.global_attention_every()},
         {"layer_types", LayerTypes(model)},
         {"global_rope_theta", model.rope_theta()},
         {"local_rope_theta", model.local_rope_theta()},
         {"cls_token_id", config["bos_token_id"]},
         {"sep_token_id", config["eos_token_id"]}});
    if (head == HeadKind::kSequence) {
      config["classifier_pooling"] =
          model.pooling() == v1::ModelSpec::POOLING_MEAN ? "mean" : "cls";
    }
    return config;
  }

  std::map<std::string, std::string> TiedNames(
      const v1::ModelSpec& model) const override {
    return {{absl::StrCat(kModernWords, ".weight"), "decoder.weight"}};
  }
};

}  // namespace

const Family& ModernBertFamily() {
  static const auto* const instance = new ModernBert();
  return *instance;
}

}  // namespace rankfold
