// DistilBERT (arXiv 1910.01108): BERT without token types.

#include "common/status.h"
#include "core/families/encoder.h"

namespace rankfold {
namespace {

constexpr SizeKeys kSizeKeys = {.width = "dim",
                                .blocks = "n_layers",
                                .heads = "n_heads",
                                .feed_forward = "hidden_dim"};

class DistilBert : public Family {
 public:
  DistilBert()
      : Family({.heads = {HeadKind::kSequence, HeadKind::kMaskedLm,
                          HeadKind::kToken},
                .keys = TransformerKeys({}),
                .prefix = "distilbert."}) {}

  void Resolve(const Preset& preset, v1::JobSpec& spec,
               SpecChecks& checks) const override {
    ResolveTransformer(preset, spec, checks);
  }

  ModelGraph Graph(const v1::Plan& plan, const HeadSpec& head) const override {
    ModelGraph graph = EncoderGraph(plan, head, traits().prefix,
                                    {.blocks = "transformer.layer.",
                                     .query = "attention.q_lin",
                                     .key = "attention.k_lin",
                                     .value = "attention.v_lin",
                                     .attention_output = "attention.out_lin",
                                     .attention_norm = "sa_layer_norm",
                                     .up = "ffn.lin1",
                                     .down = "ffn.lin2",
                                     .feed_forward_norm = "output_layer_norm",
                                     .pooler = "pre_classifier",
                                     .classifier = "classifier",
                                     .lm_dense = "vocab_transform",
                                     .lm_norm = "vocab_layer_norm",
                                     .lm_bias = "vocab_projector.bias"});
    // transformers has no setting for it.
    graph.norm_epsilon = 1e-12;
    for (TransformerBlock& block : std::get<Transformer>(graph.body).blocks) {
      block.dropout_after_attention = false;
    }
    if (head.kind == HeadKind::kSequence) {
      graph.head.activation = Head::Activation::kRelu;
    }
    return graph;
  }

  absl::Status ReadConfig(const ConfigFile& file,
                          StoredConfig& config) const override {
    RETURN_IF_ERROR(ReadTransformer(file, kSizeKeys, config));
    RETURN_IF_ERROR(file.Require("activation", "gelu"));
    RETURN_IF_ERROR(file.Require("tie_word_embeddings", true));
    config.spec.mutable_model()->set_dropout(
        ValueOr(file.json(), "dropout", 0.1));
    return absl::OkStatus();
  }

  OrderedJson WriteConfig(const v1::Plan& plan, HeadKind head,
                          const SpecialTokens& tokens) const override {
    const double dropout = plan.spec().model().dropout();
    OrderedJson config =
        WriteTransformer(plan, kSizeKeys, "DistilBert", head, tokens);
    config.update({{"activation", "gelu"},
                   {"dropout", dropout},
                   {"attention_dropout", dropout},
                   {"seq_classif_dropout", dropout}});
    return config;
  }

  std::map<std::string, std::string> TiedNames(
      const v1::ModelSpec& model) const override {
    return {{"distilbert.embeddings.word_embeddings.weight",
             "vocab_projector.weight"}};
  }
};

}  // namespace

const Family& DistilBertFamily() {
  static const auto* const instance = new DistilBert();
  return *instance;
}

}  // namespace rankfold
