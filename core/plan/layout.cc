#include "core/plan/layout.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/job_states.h"

namespace rankfold {
namespace {

using Choice = Matrix::Choice;

constexpr char kTied[] = "it is also the output layer";

Matrix Linear(const std::string& name, int64_t inputs, int64_t outputs,
              bool bias = true) {
  return {.name = name, .rows = inputs, .columns = outputs, .bias = bias};
}

Matrix Table(const std::string& name, int64_t rows, int64_t width) {
  return {.name = name, .rows = rows, .columns = width, .embedding = true};
}

Matrix Dense(Matrix matrix, Choice choice, const char* note) {
  matrix.choice = choice;
  matrix.note = note;
  return matrix;
}

Matrix Output(Matrix layer, Choice choice = Choice::kNever) {
  layer.output = true;
  return Dense(std::move(layer), choice, "it is the output layer");
}

Matrix DenseIfSmall(const Matrix& table) {
  return table.rows >= 1000
             ? table
             : Dense(table, Choice::kOnRequest, "it is a small table");
}

Layout EncoderLayout(const v1::Plan& plan) {
  const v1::ModelSpec& model = plan.spec().model();
  const EncoderNames names(plan.spec());
  const bool masked = HasMaskedHead(plan.spec());
  const int width = model.width();
  const int vocabulary = plan.data().vocabulary_size();
  const Matrix words = Table(names.words, vocabulary, width);
  Layout layout{{masked ? Dense(words, Choice::kNever, kTied) : words},
                {{names.positions + ".weight", {model.positions(), width}},
                 {names.types + ".weight", {model.token_types(), width}}}};
  const auto add_norm = [&](const std::string& name) {
    layout.plain[name + ".weight"] = layout.plain[name + ".bias"] = {width};
  };
  add_norm(names.embedding_norm);
  for (const EncoderNames::Block& block : names.blocks) {
    layout.matrices.insert(
        layout.matrices.end(),
        {Linear(block.query, width, width), Linear(block.key, width, width),
         Linear(block.value, width, width),
         Linear(block.attention_output, width, width),
         Linear(block.intermediate, width, model.feed_forward()),
         Linear(block.output, model.feed_forward(), width)});
    add_norm(block.attention_norm);
    add_norm(block.output_norm);
  }
  const Matrix head = Linear(names.head_dense, width, width);
  if (masked) {
    // Its rank would bound that of the logits.
    layout.matrices.push_back(
        Dense(head, Choice::kOnRequest, "it feeds the output layer"));
    add_norm(names.head_norm);
    layout.plain[names.head_bias] = {vocabulary};
  } else {
    layout.matrices.push_back(head);
    layout.matrices.push_back(
        Output(Linear(names.classifier, width, plan.data().labels_size())));
  }
  return layout;
}

Layout LlamaLayout(const v1::Plan& plan) {
  const v1::ModelSpec& model = plan.spec().model();
  const LlamaNames names(plan.spec());
  const int width = model.width();
  const int shared = width / model.heads() * model.key_value_heads();
  const int vocabulary = plan.data().vocabulary_size();
  const Matrix words = Table(names.words, vocabulary, width);
  Layout layout{{model.tie_embeddings() ? Dense(words, Choice::kNever, kTied)
                                        : DenseIfSmall(words)},
                {{names.norm + ".weight", {width}}}};
  for (const LlamaNames::Block& block : names.blocks) {
    layout.matrices.insert(
        layout.matrices.end(),
        {Linear(block.query, width, width, false),
         Linear(block.key, width, shared, false),
         Linear(block.value, width, shared, false),
         Linear(block.output, width, width, false),
         Linear(block.gate, width, model.feed_forward(), false),
         Linear(block.up, width, model.feed_forward(), false),
         Linear(block.down, model.feed_forward(), width, false)});
    layout.plain[block.attention_norm + ".weight"] = {width};
    layout.plain[block.feed_forward_norm + ".weight"] = {width};
  }
  if (!model.tie_embeddings()) {
    layout.matrices.push_back(Output(
        Linear(names.head, width, vocabulary, false), Choice::kOnRequest));
  }
  return layout;
}

Layout DlrmLayout(const v1::Plan& plan) {
  const v1::ModelSpec& model = plan.spec().model();
  const DlrmNames names(plan);
  Layout layout;
  for (int i = 0; i < plan.data().table_rows_size(); ++i) {
    layout.matrices.push_back(DenseIfSmall(
        Table(names.tables[i], plan.data().table_rows(i), model.width())));
  }
  const auto add_layers = [&](const std::vector<std::string>& layers,
                              int64_t inputs, const auto& hidden,
                              int64_t last) {
    for (int i = 0; i < std::ssize(layers); ++i) {
      const int64_t outputs = i < hidden.size() ? hidden[i] : last;
      const Matrix layer = Linear(layers[i], inputs, outputs);
      layout.matrices.push_back(
          std::min(inputs, outputs) >= 128
              ? layer
              : Dense(layer, Choice::kOnRequest, "it is narrow"));
      inputs = outputs;
    }
  };
  add_layers(names.bottom, plan.spec().data().numeric_columns_size(),
             model.bottom_layers(), model.width());
  // The leading vector, and the product of each pair of vectors.
  const int64_t vectors = std::ssize(names.tables) + 1;
  add_layers(names.top, model.width() + vectors * (vectors - 1) / 2,
             model.top_layers(), 1);
  layout.matrices.back() = Output(layout.matrices.back());
  return layout;
}

std::vector<std::string> Numbered(const char* prefix, int count) {
  std::vector<std::string> names;
  names.reserve(count);
  for (int i = 0; i < count; ++i) names.push_back(absl::StrCat(prefix, i));
  return names;
}

}  // namespace

EncoderNames::EncoderNames(const v1::JobSpec& spec) {
  const bool bert =
      spec.model().architecture() == v1::ModelSpec::ARCHITECTURE_BERT;
  const std::string root = bert ? "bert." : "roberta.";
  words = root + "embeddings.word_embeddings";
  positions = root + "embeddings.position_embeddings";
  types = root + "embeddings.token_type_embeddings";
  embedding_norm = root + "embeddings.LayerNorm";
  for (const std::string& layer :
       Numbered("encoder.layer.", spec.model().blocks())) {
    const std::string block = absl::StrCat(root, layer, ".");
    blocks.push_back(
        {block + "attention.self.query", block + "attention.self.key",
         block + "attention.self.value", block + "attention.output.dense",
         block + "attention.output.LayerNorm", block + "intermediate.dense",
         block + "output.dense", block + "output.LayerNorm"});
  }
  if (HasMaskedHead(spec)) {
    head_dense = bert ? "cls.predictions.transform.dense" : "lm_head.dense";
    head_norm =
        bert ? "cls.predictions.transform.LayerNorm" : "lm_head.layer_norm";
    head_bias = bert ? "cls.predictions.bias" : "lm_head.bias";
  } else {
    head_dense = bert ? "bert.pooler.dense" : "classifier.dense";
    classifier = bert ? "classifier" : "classifier.out_proj";
  }
}

LlamaNames::LlamaNames(const v1::JobSpec& spec) {
  for (const std::string& block :
       Numbered("model.layers.", spec.model().blocks())) {
    blocks.push_back({block + ".input_layernorm", block + ".self_attn.q_proj",
                      block + ".self_attn.k_proj", block + ".self_attn.v_proj",
                      block + ".self_attn.o_proj",
                      block + ".post_attention_layernorm",
                      block + ".mlp.gate_proj", block + ".mlp.up_proj",
                      block + ".mlp.down_proj"});
  }
}

DlrmNames::DlrmNames(const v1::Plan& plan)
    : tables(Numbered("tables.", plan.data().table_rows_size())),
      bottom(Numbered("bottom.",
                      plan.spec().data().numeric_columns().empty()
                          ? 0
                          : plan.spec().model().bottom_layers_size() + 1)),
      top(Numbered("top.", plan.spec().model().top_layers_size() + 1)) {}

Layout LayoutOf(const v1::Plan& plan) {
  switch (plan.spec().model().architecture()) {
    case v1::ModelSpec::ARCHITECTURE_LLAMA:
      return LlamaLayout(plan);
    case v1::ModelSpec::ARCHITECTURE_DLRM:
      return DlrmLayout(plan);
    default:
      return EncoderLayout(plan);
  }
}

bool IsHeadTensor(const std::string& name) {
  return std::ranges::any_of(
      std::array{"classifier.", "cls.", "lm_head.", "bert.pooler."},
      [&](const char* start) { return name.starts_with(start); });
}

}  // namespace rankfold
