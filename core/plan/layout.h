// The names and sizes of each architecture's parts. But for DLRM, they are
// those of Hugging Face's models.

#ifndef RANKFOLD_CORE_PLAN_LAYOUT_H_
#define RANKFOLD_CORE_PLAN_LAYOUT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "core/plan/shapes.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

struct EncoderNames {
  struct Block {
    std::string query, key, value, attention_output, attention_norm;
    std::string intermediate, output, output_norm;
  };

  explicit EncoderNames(const v1::JobSpec& spec);

  std::string words, positions, types, embedding_norm;
  std::vector<Block> blocks;
  // The square layer that starts either head.
  std::string head_dense;
  std::string classifier;
  std::string head_norm, head_bias;
};

struct LlamaNames {
  struct Block {
    std::string attention_norm, query, key, value, output;
    std::string feed_forward_norm, gate, up, down;
  };

  explicit LlamaNames(const v1::JobSpec& spec);

  std::string words = "model.embed_tokens";
  std::vector<Block> blocks;
  std::string norm = "model.norm";
  std::string head = "lm_head";
};

struct DlrmNames {
  explicit DlrmNames(const v1::Plan& plan);

  // `bottom` is empty if the data has no numbers.
  std::vector<std::string> tables, bottom, top;
};

struct Matrix {
  enum class Choice : uint8_t { kTensorise, kOnRequest, kNever };

  std::string name;
  int64_t rows;
  int64_t columns;
  bool embedding = false;
  bool bias = false;
  // Whether its result is the logits.
  bool output = false;
  Choice choice = Choice::kTensorise;
  // Why it is not tensorised, for the other choices.
  std::string note;
};

struct Layout {
  // Every linear layer, and every embedding but positions and types.
  std::vector<Matrix> matrices;
  // All other tensors but the matrices' biases.
  TensorShapes plain;
};

// Needs the plan's spec and data.
Layout LayoutOf(const v1::Plan& plan);

// Whether a tensor belongs to a task's head, which a pretrained model may lack.
bool IsHeadTensor(const std::string& name);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_LAYOUT_H_
