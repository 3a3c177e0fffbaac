// GPT-2 (Radford et al. 2019).

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "core/families/transformer.h"

namespace rankfold {
namespace {

constexpr SizeKeys kGpt2Keys = {.width = "n_embd",
                                .blocks = "n_layer",
                                .heads = "n_head",
                                .feed_forward = "n_inner",
                                .positions = "n_positions"};
constexpr char kGpt2Class[] = "GPT2LMHeadModel";

TransformerBlock Gpt2Block(const v1::ModelSpec& model, const std::string& at) {
  const int64_t width = model.width();
  const auto linear = [&](const char* name, int64_t inputs, int64_t outputs) {
    Matrix matrix = Matrix::Linear(at + name, inputs, outputs);
    matrix.transposed = true;
    return matrix;
  };
  return {.kind = TransformerBlock::Kind::kPreNormGelu,
          .query = linear("attn.c_attn", width, 3 * width),
          .attention_output = linear("attn.c_proj", width, width),
          .attention_norm = {at + "ln_1"},
          .up = linear("mlp.c_fc", width, model.feed_forward()),
          .down = linear("mlp.c_proj", model.feed_forward(), width),
          .feed_forward_norm = {at + "ln_2"}};
}

class Gpt2 : public Family {
 public:
  Gpt2()
      : Family({.heads = {HeadKind::kCausalLm},
                .keys = TransformerKeys({"norm_epsilon"}),
                .prefix = "transformer."}) {}

  void Resolve(const Preset& preset, v1::JobSpec& spec,
               SpecChecks& checks) const override {
    ResolveTransformer(preset, spec, checks);
    v1::ModelSpec& model = *spec.mutable_model();
    SET_DEFAULT(model, norm_epsilon, 1e-5);
  }

  ModelGraph Graph(const v1::Plan& plan, const HeadSpec& spec) const override {
    const v1::ModelSpec& model = plan.spec().model();
    Transformer body{
        .heads = model.heads(),
        .causal = true,
        .dropout = model.dropout(),
        .words = Matrix::Embedding("transformer.wte",
                                   plan.data().vocabulary_size(), model.width())
                     .TiedToOutput(),
        .absolute_positions =
            Transformer::AbsolutePositions{
                {"transformer.wpe", model.positions()}},
        .final_norm = NormLayer{"transformer.ln_f"}};
    for (int i = 0; i < model.blocks(); ++i) {
      body.blocks.push_back(
          Gpt2Block(model, absl::StrCat("transformer.h.", i, ".")));
    }
    return {model.width(),
            model.norm_epsilon(),
            std::move(body),
            {.readout = CausalReadout(spec)}};
  }

  absl::Status ReadConfig(const ConfigFile& file,
                          StoredConfig& config) const override {
    Json json = file.json();
    if (json["n_inner"].is_null()) {
      json["n_inner"] = 4 * json.at("n_embd").get<int64_t>();
    }
    RETURN_IF_ERROR(ReadTransformer({file.name(), json}, kGpt2Keys, config));
    if (absl::StrContains(json["architectures"].dump(), kGpt2Class)) {
      config.head = HeadSpec{HeadKind::kCausalLm};
    }
    if (json["activation_function"] != "gelu_pytorch_tanh") {
      RETURN_IF_ERROR(file.Require("activation_function", "gelu_new"));
    }
    RETURN_IF_ERROR(file.Require("scale_attn_weights", true));
    RETURN_IF_ERROR(file.Require("scale_attn_by_inverse_layer_idx", false));
    RETURN_IF_ERROR(file.Require("add_cross_attention", false));
    RETURN_IF_ERROR(file.Require("tie_word_embeddings", true));
    v1::ModelSpec& model = *config.spec.mutable_model();
    model.set_norm_epsilon(ValueOr(json, "layer_norm_epsilon", 1e-5));
    model.set_dropout(ValueOr(json, "resid_pdrop", 0.1));
    return absl::OkStatus();
  }

  OrderedJson WriteConfig(const v1::Plan& plan, HeadKind head,
                          const SpecialTokens& tokens) const override {
    const v1::ModelSpec& model = plan.spec().model();
    OrderedJson config = WriteTransformer(plan, kGpt2Keys, "", head, tokens);
    config.update({{"architectures", OrderedJson::array({kGpt2Class})},
                   {"activation_function", "gelu_new"},
                   {"layer_norm_epsilon", model.norm_epsilon()},
                   {"embd_pdrop", model.dropout()},
                   {"attn_pdrop", model.dropout()},
                   {"resid_pdrop", model.dropout()}});
    return config;
  }

  std::map<std::string, std::string> TiedNames(
      const v1::ModelSpec& model) const override {
    return {{"transformer.wte.weight", "lm_head.weight"}};
  }
};

}  // namespace

const Family& Gpt2Family() {
  static const auto* const instance = new Gpt2();
  return *instance;
}

}  // namespace rankfold
