// RoBERTa (arXiv 1907.11692), and XLM-RoBERTa (arXiv 1911.02116), which differs
// only in its tokenizer.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "core/families/encoder.h"

namespace rankfold {
namespace {

// RoBERTa numbers its positions from one past the padding token's id.
int FirstPosition(const v1::Plan& plan) { return plan.data().pad_id() + 1; }

constexpr Preset kCodeBert = {.name = "codebert-large",
                              .blocks = 24,
                              .width = 1024,
                              .heads = 16,
                              .feed_forward = 4096,
                              .positions = 514,
                              .dropout = 0.1,
                              .linear_rank = 96,
                              .embedding_rank = 96,
                              .learning_rate = 1e-4,
                              .embedding_rate_scale = 20,
                              .batch_size = 32,
                              .paper_modes = true};

class Roberta : public Family {
 public:
  Roberta(std::string_view class_name, std::vector<Preset> presets)
      : Family({.heads = {HeadKind::kSequence, HeadKind::kMaskedLm,
                          HeadKind::kToken},
                .keys = TransformerKeys({"norm_epsilon", "token_types"}),
                .presets = std::move(presets),
                .prefix = "roberta.",
                .reserved_positions = 2}),
        class_name_(class_name) {}

  void Resolve(const Preset& preset, v1::JobSpec& spec,
               SpecChecks& checks) const override {
    ResolveTransformer(preset, spec, checks);
    v1::ModelSpec& model = *spec.mutable_model();
    SET_DEFAULT(model, norm_epsilon, 1e-5);
    SET_DEFAULT(model, token_types, 1);
    checks.Whole("model.token_types", model.token_types(), 1, 2);
  }

  absl::Status FitToData(v1::Plan& plan) const override {
    if (!plan.data().has_pad_id() || plan.data().pad_id() > 1000) {
      return FieldError(
          "data.tokenizer",
          "RoBERTa needs a padding token among the first ids; give "
          "such a tokenizer, or set model.architecture to bert");
    }
    v1::ModelSpec& model = *plan.mutable_spec()->mutable_model();
    const int needed = FirstPosition(plan) + plan.spec().data().max_length();
    if (model.pretrained().empty()) {
      model.set_positions(std::max(model.positions(), needed));
    } else if (model.positions() < needed) {
      return FieldError(
          "data.max_length",
          absl::StrCat("is more than the pretrained model's ",
                       model.positions() - FirstPosition(plan), "; lower it"));
    }
    return absl::OkStatus();
  }

  ModelGraph Graph(const v1::Plan& plan, const HeadSpec& head) const override {
    ModelGraph graph = EncoderGraph(plan, head, traits().prefix,
                                    {.pooler = "classifier.dense",
                                     .classifier = "classifier.out_proj",
                                     .lm_dense = "lm_head.dense",
                                     .lm_norm = "lm_head.layer_norm",
                                     .lm_bias = "lm_head.bias"});
    std::get<Transformer>(graph.body).absolute_positions->first_position =
        FirstPosition(plan);
    graph.head.dropout_before_dense =
        graph.head.readout == Head::Readout::kFirstToken;
    return graph;
  }

  absl::Status ReadConfig(const ConfigFile& file,
                          StoredConfig& config) const override {
    return ReadBertConfig(file, config);
  }

  OrderedJson WriteConfig(const v1::Plan& plan, HeadKind head,
                          const SpecialTokens& tokens) const override {
    return WriteBertConfig(plan, class_name_, head, tokens);
  }

  std::map<std::string, std::string> TiedNames(
      const v1::ModelSpec& model) const override {
    return {
        {"roberta.embeddings.word_embeddings.weight", "lm_head.decoder.weight"},
        {"lm_head.bias", "lm_head.decoder.bias"}};
  }

 private:
  std::string_view class_name_;
};

}  // namespace

const Family& RobertaFamily() {
  static const auto* const instance = new Roberta("Roberta", {kCodeBert});
  return *instance;
}

const Family& XlmRobertaFamily() {
  static const auto* const instance = new Roberta("XLMRoberta", {});
  return *instance;
}

}  // namespace rankfold
