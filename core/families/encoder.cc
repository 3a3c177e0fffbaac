#include "core/families/encoder.h"

#include "absl/strings/str_cat.h"
#include "common/status.h"

namespace rankfold {
namespace {

TransformerBlock EncoderBlock(const v1::ModelSpec& model, const std::string& at,
                              const EncoderNames& names) {
  const int width = model.width();
  return {.kind = TransformerBlock::Kind::kPostNorm,
          .query = Matrix::Linear(at + names.query, width, width),
          .key = Matrix::Linear(at + names.key, width, width),
          .value = Matrix::Linear(at + names.value, width, width),
          .attention_output =
              Matrix::Linear(at + names.attention_output, width, width),
          .attention_norm = {at + names.attention_norm},
          .up = Matrix::Linear(at + names.up, width, model.feed_forward()),
          .down = Matrix::Linear(at + names.down, model.feed_forward(), width),
          .feed_forward_norm = {at + names.feed_forward_norm}};
}

Head SequenceHead(int width, const HeadSpec& spec, const EncoderNames& names) {
  return {.readout = Head::Readout::kFirstToken,
          .dense = Matrix::Linear(names.pooler, width, width),
          .activation = Head::Activation::kTanh,
          .dropout_before_output = true,
          .output =
              Matrix::Linear(names.classifier, width, spec.outputs).AsOutput(),
          .output_scale = spec.output_scale,
          .output_shift = spec.output_shift};
}

// A sentence-embedding model normalises its mean too.
Head MeanHead(int width, const HeadSpec& spec) {
  return {.readout = Head::Readout::kMean,
          // The export to transformers can imitate no larger epsilon.
          .norm = NormLayer{.name = "mean_norm", .epsilon = 1e-12},
          .output =
              Matrix::Linear("mean_classifier", width, spec.outputs).AsOutput(),
          .output_scale = spec.output_scale,
          .output_shift = spec.output_shift};
}

Head TokenHead(int width, const HeadSpec& spec) {
  return {
      .readout = Head::Readout::kTargetTokens,
      .dropout_before_output = true,
      .output = Matrix::Linear("classifier", width, spec.outputs).AsOutput()};
}

Head MaskedLmHead(int width, const HeadSpec& spec, const EncoderNames& names) {
  return {.readout = Head::Readout::kTargetTokens,
          // Its rank would bound that of the logits.
          .dense = Matrix::Linear(names.lm_dense, width, width)
                       .KeptDense(Matrix::Choice::kOnRequest,
                                  "it feeds the output layer"),
          .activation = Head::Activation::kGelu,
          .norm = NormLayer{names.lm_norm},
          .tied_bias = names.lm_bias,
          .scored_tokens = spec.scored_tokens};
}

}  // namespace

ModelGraph EncoderGraph(const v1::Plan& plan, const HeadSpec& head,
                        std::string_view prefix, const EncoderNames& names) {
  const v1::ModelSpec& model = plan.spec().model();
  const bool masked = head.kind == HeadKind::kMaskedLm;
  const std::string embeddings = absl::StrCat(prefix, "embeddings.");
  const Matrix words =
      Matrix::Embedding(embeddings + "word_embeddings",
                        plan.data().vocabulary_size(), model.width());
  Transformer::AbsolutePositions input{
      .positions = {embeddings + "position_embeddings", model.positions()},
      // From random positions, attention takes thousands of steps to find a
      // token's neighbours, and until then a masked model learns nothing.
      .sinusoidal_start = masked,
      .norm = NormLayer{embeddings + "LayerNorm"}};
  if (model.has_token_types()) {
    input.token_types = {embeddings + "token_type_embeddings",
                         model.token_types()};
  }
  Transformer body{.heads = model.heads(),
                   .dropout = model.dropout(),
                   .words = masked ? words.TiedToOutput() : words,
                   .absolute_positions = input};
  for (int i = 0; i < model.blocks(); ++i) {
    body.blocks.push_back(
        EncoderBlock(model, absl::StrCat(prefix, names.blocks, i, "."), names));
  }
  ModelGraph graph{model.width(), model.norm_epsilon(), std::move(body)};
  if (masked) {
    graph.head = MaskedLmHead(model.width(), head, names);
  } else if (head.kind == HeadKind::kToken) {
    graph.head = TokenHead(model.width(), head);
  } else if (model.pooling() == v1::ModelSpec::POOLING_MEAN) {
    graph.head = MeanHead(model.width(), head);
  } else {
    graph.head = SequenceHead(model.width(), head, names);
  }
  return graph;
}

absl::Status ReadBertConfig(const ConfigFile& file, StoredConfig& config) {
  RETURN_IF_ERROR(ReadTransformer(file, {}, config));
  RETURN_IF_ERROR(file.Require("hidden_act", "gelu"));
  RETURN_IF_ERROR(file.Require("position_embedding_type", "absolute"));
  RETURN_IF_ERROR(file.Require("is_decoder", false));
  RETURN_IF_ERROR(file.Require("tie_word_embeddings", true));
  v1::ModelSpec& model = *config.spec.mutable_model();
  model.set_norm_epsilon(ValueOr(file.json(), "layer_norm_eps", 1e-12));
  model.set_token_types(ValueOr(file.json(), "type_vocab_size", 2));
  model.set_dropout(ValueOr(file.json(), "hidden_dropout_prob", 0.1));
  return absl::OkStatus();
}

OrderedJson WriteBertConfig(const v1::Plan& plan, std::string_view class_name,
                            HeadKind head, const SpecialTokens& tokens) {
  const v1::ModelSpec& model = plan.spec().model();
  OrderedJson config = WriteTransformer(plan, {}, class_name, head, tokens);
  config.update({{"type_vocab_size", model.token_types()},
                 {"hidden_act", "gelu"},
                 {"hidden_dropout_prob", model.dropout()},
                 {"attention_probs_dropout_prob", model.dropout()},
                 {"layer_norm_eps", model.norm_epsilon()}});
  return config;
}

}  // namespace rankfold
