#ifndef RANKFOLD_CORE_PLAN_BERT_LAYOUT_H_
#define RANKFOLD_CORE_PLAN_BERT_LAYOUT_H_

#include <map>
#include <string>
#include <vector>

#include "core/plan/shapes.h"
#include "rankfold/v1/plan.pb.h"

// The names and sizes of the parts of Hugging Face's
// BertForSequenceClassification.

namespace rankfold::bert {

inline constexpr int kTokenTypes = 2;
inline constexpr double kNormEpsilon = 1e-12;

inline constexpr char kWords[] = "bert.embeddings.word_embeddings";
inline constexpr char kPositions[] = "bert.embeddings.position_embeddings";
inline constexpr char kTypes[] = "bert.embeddings.token_type_embeddings";
inline constexpr char kEmbeddingNorm[] = "bert.embeddings.LayerNorm";
inline constexpr char kPooler[] = "bert.pooler.dense";
inline constexpr char kClassifier[] = "classifier";

struct BlockNames {
  explicit BlockNames(int block);

  std::string query, key, value, attention_output, attention_norm;
  std::string intermediate, output, output_norm;
};

struct Matrix {
  std::string name;
  int64_t rows;
  int64_t columns;
  bool is_embedding = false;
};

// The matrices whose storage the method decides.
std::vector<Matrix> Matrices(const v1::ModelSpec& model, int vocabulary_size);

// All other tensors, by name: biases, norms, small tables and the classifier.
std::map<std::string, Shape> PlainTensors(const v1::Plan& plan);

}  // namespace rankfold::bert

#endif  // RANKFOLD_CORE_PLAN_BERT_LAYOUT_H_
