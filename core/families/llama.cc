// LLaMA (arXiv 2302.13971), and Qwen2 (arXiv 2407.10671), which adds biases to
// its queries, keys and values.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "core/families/transformer.h"

namespace rankfold {
namespace {

constexpr char kWords[] = "model.embed_tokens";
constexpr char kOutput[] = "lm_head";

Preset LlamaPreset(std::string_view name, int blocks, int width, int heads,
                   int feed_forward, int rank, double muon_rate = 0) {
  return {.name = name,
          .blocks = blocks,
          .width = width,
          .heads = heads,
          .feed_forward = feed_forward,
          .linear_rank = rank,
          .embedding_rank = rank,
          .learning_rate = 1e-3,
          .embedding_rate_scale = 3,
          .batch_size = 16,
          .muon_rate = muon_rate};
}

NormLayer RmsNorm(std::string name) {
  return {std::move(name), NormLayer::Kind::kRmsNorm};
}

TransformerBlock DecoderBlock(const v1::ModelSpec& model, const std::string& at,
                              bool biases) {
  const int width = model.width();
  const int shared = width / model.heads() * model.key_value_heads();
  const auto linear = [&](const char* name, int inputs, int outputs,
                          bool bias = false) {
    return Matrix::Linear(at + name, inputs, outputs, bias);
  };
  return {.kind = TransformerBlock::Kind::kPreNorm,
          .query = linear("self_attn.q_proj", width, width, biases),
          .key = linear("self_attn.k_proj", width, shared, biases),
          .value = linear("self_attn.v_proj", width, shared, biases),
          .attention_output = linear("self_attn.o_proj", width, width),
          .attention_norm = RmsNorm(at + "input_layernorm"),
          .gate = linear("mlp.gate_proj", width, model.feed_forward()),
          .up = linear("mlp.up_proj", width, model.feed_forward()),
          .down = linear("mlp.down_proj", model.feed_forward(), width),
          .feed_forward_norm = RmsNorm(at + "post_attention_layernorm")};
}

absl::Status ReadRope(const ConfigFile& file, v1::ModelSpec& model) {
  double theta = ValueOr(file.json(), "rope_theta", 10000.0);
  // The second is the name since transformers 5.
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const Json rope = ValueOr(file.json(), key, Json::object());
    theta = ValueOr(rope, "rope_theta", theta);
    const auto type = ValueOr(rope, "rope_type",
                              ValueOr<std::string>(rope, "type", "default"));
    if (type == "default") continue;
    if (type != "llama3") {
      return file.Unsupported(key, "unscaled rotary positions, and Llama 3's");
    }
    v1::RopeScaling& scaling = *model.mutable_rope_scaling();
    scaling.set_factor(rope.at("factor"));
    scaling.set_low_freq_factor(rope.at("low_freq_factor"));
    scaling.set_high_freq_factor(rope.at("high_freq_factor"));
    scaling.set_original_positions(rope.at("original_max_position_embeddings"));
  }
  model.set_rope_theta(theta);
  return absl::OkStatus();
}

void CheckRopeScaling(const v1::RopeScaling& scaling, SpecChecks& checks) {
  checks.Real("model.rope_scaling.factor", scaling.factor(), 1, 1e6);
  checks.Real("model.rope_scaling.low_freq_factor", scaling.low_freq_factor(),
              kTiny, 1e6);
  checks.Real("model.rope_scaling.high_freq_factor", scaling.high_freq_factor(),
              1.001 * scaling.low_freq_factor(), 1e7);
  checks.Whole("model.rope_scaling.original_positions",
               scaling.original_positions(), 1, 1 << 30);
}

class Llama : public Family {
 public:
  Llama(std::string_view class_name, bool biases, std::vector<Preset> presets)
      : Family({.heads = {HeadKind::kCausalLm},
                .keys = TransformerKeys({"norm_epsilon", "key_value_heads",
                                         "tie_embeddings", "rope_theta",
                                         "rope_scaling"}),
                .presets = std::move(presets),
                .prefix = "model."}),
        class_name_(class_name),
        biases_(biases) {}

  void Resolve(const Preset& preset, v1::JobSpec& spec,
               SpecChecks& checks) const override {
    ResolveTransformer(preset, spec, checks);
    v1::ModelSpec& model = *spec.mutable_model();
    SET_DEFAULT(model, key_value_heads, model.heads());
    SET_DEFAULT(model, tie_embeddings, false);
    SET_DEFAULT(model, rope_theta, 10000);
    SET_DEFAULT(model, norm_epsilon, 1e-6);
    checks.Whole("model.key_value_heads", model.key_value_heads(), 1, 256);
    CheckRotaryPositions(model, checks);
    if (model.has_rope_scaling()) {
      CheckRopeScaling(model.rope_scaling(), checks);
    }
    checks.Divides("model.key_value_heads", model.key_value_heads(),
                   "model.heads", model.heads());
  }

  ModelGraph Graph(const v1::Plan& plan, const HeadSpec& spec) const override {
    const v1::ModelSpec& model = plan.spec().model();
    const int vocabulary = plan.data().vocabulary_size();
    const Matrix words = Matrix::Embedding(kWords, vocabulary, model.width());
    Transformer body{.heads = model.heads(),
                     .causal = true,
                     .dropout = model.dropout(),
                     .words = model.tie_embeddings() ? words.TiedToOutput()
                                                     : words.KeptDenseIfSmall(),
                     .rope_theta = model.rope_theta(),
                     .final_norm = RmsNorm("model.norm"),
                     .head_before_blocks = true};
    for (int i = 0; i < model.blocks(); ++i) {
      body.blocks.push_back(
          DecoderBlock(model, absl::StrCat("model.layers.", i, "."), biases_));
    }
    if (model.has_rope_scaling()) body.rope_scaling = model.rope_scaling();
    Head head{.readout = CausalReadout(spec)};
    if (!model.tie_embeddings()) {
      head.output =
          Matrix::Linear(kOutput, model.width(), vocabulary, /*bias=*/false)
              .AsOutput(Matrix::Choice::kOnRequest);
    }
    return {model.width(), model.norm_epsilon(), std::move(body), head};
  }

  absl::Status ReadConfig(const ConfigFile& file,
                          StoredConfig& config) const override {
    RETURN_IF_ERROR(ReadTransformer(file, {}, config));
    const Json& json = file.json();
    v1::ModelSpec& model = *config.spec.mutable_model();
    RETURN_IF_ERROR(file.Require("hidden_act", "silu"));
    if (!biases_) RETURN_IF_ERROR(file.Require("attention_bias", false));
    RETURN_IF_ERROR(file.Require("mlp_bias", false));
    RETURN_IF_ERROR(
        file.Require("head_dim", model.width() / std::max(model.heads(), 1)));
    RETURN_IF_ERROR(file.Require("use_sliding_window", false));
    RETURN_IF_ERROR(ReadRope(file, model));
    model.set_key_value_heads(
        ValueOr(json, "num_key_value_heads", model.heads()));
    model.set_tie_embeddings(ValueOr(json, "tie_word_embeddings", false));
    model.set_norm_epsilon(ValueOr(json, "rms_norm_eps", 1e-6));
    model.set_dropout(ValueOr(json, "attention_dropout", 0.0));
    return absl::OkStatus();
  }

  OrderedJson WriteConfig(const v1::Plan& plan, HeadKind head,
                          const SpecialTokens& tokens) const override {
    const v1::ModelSpec& model = plan.spec().model();
    OrderedJson config = WriteTransformer(plan, {}, class_name_, head, tokens);
    config.update({{"num_key_value_heads", model.key_value_heads()},
                   {"hidden_act", "silu"},
                   {"attention_dropout", model.dropout()},
                   {"rms_norm_eps", model.norm_epsilon()},
                   {"rope_theta", model.rope_theta()},
                   {"tie_word_embeddings", model.tie_embeddings()}});
    if (const v1::RopeScaling& scaling = model.rope_scaling();
        model.has_rope_scaling()) {
      config["rope_scaling"] = {
          {"rope_type", "llama3"},
          {"factor", scaling.factor()},
          {"low_freq_factor", scaling.low_freq_factor()},
          {"high_freq_factor", scaling.high_freq_factor()},
          {"original_max_position_embeddings", scaling.original_positions()}};
    }
    return config;
  }

  std::map<std::string, std::string> TiedNames(
      const v1::ModelSpec& model) const override {
    if (!model.tie_embeddings()) return {};
    return {
        {absl::StrCat(kWords, ".weight"), absl::StrCat(kOutput, ".weight")}};
  }

 private:
  std::string_view class_name_;
  bool biases_;
};

}  // namespace

const Family& LlamaFamily() {
  // But for the first, these are the sizes of the GaLore paper.
  static const auto* const instance =
      new Llama("Llama", /*biases=*/false,
                {LlamaPreset("llama-tiny", 4, 128, 4, 344, 28, 5e-3),
                 LlamaPreset("llama-20m", 4, 256, 4, 688, 48),
                 LlamaPreset("llama-60m", 8, 512, 8, 1376, 64),
                 LlamaPreset("llama-100m", 12, 640, 10, 1708, 64)});
  return *instance;
}

const Family& Qwen2Family() {
  static const auto* const instance = new Llama("Qwen2", /*biases=*/true, {});
  return *instance;
}

}  // namespace rankfold
