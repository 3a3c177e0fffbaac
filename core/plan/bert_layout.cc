#include "core/plan/bert_layout.h"

#include "absl/strings/str_cat.h"

namespace rankfold::bert {

BlockNames::BlockNames(int block) {
  const std::string prefix = absl::StrCat("bert.encoder.layer.", block, ".");
  query = prefix + "attention.self.query";
  key = prefix + "attention.self.key";
  value = prefix + "attention.self.value";
  attention_output = prefix + "attention.output.dense";
  attention_norm = prefix + "attention.output.LayerNorm";
  intermediate = prefix + "intermediate.dense";
  output = prefix + "output.dense";
  output_norm = prefix + "output.LayerNorm";
}

std::vector<Matrix> Matrices(const v1::ModelSpec& model, int vocabulary_size) {
  const int width = model.width();
  std::vector<Matrix> matrices = {{kWords, vocabulary_size, width, true}};
  for (int block = 0; block < model.blocks(); ++block) {
    const BlockNames names(block);
    for (const std::string& name :
         {names.query, names.key, names.value, names.attention_output}) {
      matrices.push_back({name, width, width});
    }
    matrices.push_back({names.intermediate, width, model.feed_forward()});
    matrices.push_back({names.output, model.feed_forward(), width});
  }
  matrices.push_back({kPooler, width, width});
  return matrices;
}

std::map<std::string, Shape> PlainTensors(const v1::Plan& plan) {
  const v1::ModelSpec& model = plan.spec().model();
  const int width = model.width();
  const int labels = plan.data().labels_size();
  std::map<std::string, Shape> tensors = {
      {absl::StrCat(kPositions, ".weight"), {model.positions(), width}},
      {absl::StrCat(kTypes, ".weight"), {kTokenTypes, width}},
      {absl::StrCat(kClassifier, ".weight"), {labels, width}},
      {absl::StrCat(kClassifier, ".bias"), {labels}},
  };
  const auto add_norm = [&](const std::string& name) {
    tensors[name + ".weight"] = {width};
    tensors[name + ".bias"] = {width};
  };
  add_norm(kEmbeddingNorm);
  for (int block = 0; block < model.blocks(); ++block) {
    const BlockNames names(block);
    add_norm(names.attention_norm);
    add_norm(names.output_norm);
  }
  for (const Matrix& matrix : Matrices(model, plan.data().vocabulary_size())) {
    if (!matrix.is_embedding) tensors[matrix.name + ".bias"] = {matrix.columns};
  }
  return tensors;
}

}  // namespace rankfold::bert
