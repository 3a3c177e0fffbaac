// BERT (arXiv 1810.04805).

#include "core/families/encoder.h"

namespace rankfold {
namespace {

std::vector<Preset> Presets() {
  return {{.name = "encoder-small",
           .blocks = 2,
           .width = 256,
           .heads = 4,
           .feed_forward = 1024,
           .dropout = 0.1,
           .linear_rank = 24,
           .embedding_rank = 24,
           .learning_rate = 5e-4,
           .embedding_rate_scale = 20,
           .batch_size = 64,
           .muon_rate = 3e-3},
          {.name = "encoder-6",
           .blocks = 6,
           .width = 768,
           .heads = 12,
           .feed_forward = 3072,
           .positions = 512,
           .dropout = 0.1,
           .linear_rank = 30,
           .embedding_rank = 32,
           .learning_rate = 1e-4,
           .embedding_rate_scale = 20,
           .batch_size = 64,
           .paper_modes = true}};
}

class Bert : public Family {
 public:
  Bert()
      : Family({.heads = {HeadKind::kSequence, HeadKind::kMaskedLm,
                          HeadKind::kToken},
                .keys = TransformerKeys({"norm_epsilon", "token_types"}),
                .presets = Presets(),
                .prefix = "bert."}) {}

  void Resolve(const Preset& preset, v1::JobSpec& spec,
               SpecChecks& checks) const override {
    ResolveTransformer(preset, spec, checks);
    v1::ModelSpec& model = *spec.mutable_model();
    SET_DEFAULT(model, norm_epsilon, 1e-12);
    SET_DEFAULT(model, token_types, 2);
    checks.Whole("model.token_types", model.token_types(), 1, 2);
  }

  ModelGraph Graph(const v1::Plan& plan, const HeadSpec& head) const override {
    return EncoderGraph(plan, head, traits().prefix,
                        {.pooler = "bert.pooler.dense",
                         .classifier = "classifier",
                         .lm_dense = "cls.predictions.transform.dense",
                         .lm_norm = "cls.predictions.transform.LayerNorm",
                         .lm_bias = "cls.predictions.bias"});
  }

  absl::Status ReadConfig(const ConfigFile& file,
                          StoredConfig& config) const override {
    return ReadBertConfig(file, config);
  }

  OrderedJson WriteConfig(const v1::Plan& plan, HeadKind head,
                          const SpecialTokens& tokens) const override {
    return WriteBertConfig(plan, "Bert", head, tokens);
  }

  std::map<std::string, std::string> TiedNames(
      const v1::ModelSpec& model) const override {
    return {{"bert.embeddings.word_embeddings.weight",
             "cls.predictions.decoder.weight"},
            {"cls.predictions.bias", "cls.predictions.decoder.bias"}};
  }
};

}  // namespace

const Family& BertFamily() {
  static const auto* const instance = new Bert();
  return *instance;
}

}  // namespace rankfold
