#ifndef RANKFOLD_CORE_DISTIL_ANSWERS_H_
#define RANKFOLD_CORE_DISTIL_ANSWERS_H_

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/data/corpus.h"
#include "core/layers/parameters.h"
#include "kernels/kernels.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// What a student's batches get of the teacher's answers.
namespace field {
// For each row, the logits in the student's order. For a language model, the
// probabilities of each token's likeliest successors.
inline constexpr std::string_view kTeacherScores = "teacher_scores";
// Those successors.
inline constexpr std::string_view kTeacherTokens = "teacher_tokens";
// For each row, the vector that the teacher's output layer read.
inline constexpr std::string_view kTeacherFeatures = "teacher_features";
}  // namespace field

// The training rows in the order of their files, which does not depend on the
// tokenizer.
std::vector<Example> InFileOrder(const Corpus& corpus);

// A teacher's answers to the training rows, in that order. It is a view of
// named tensors, which a checkpoint can hold.
class TeacherAnswers {
 public:
  // `plan` is the whole job's. If `tensors` is empty, it gets room for all
  // answers. Both must outlive this.
  TeacherAnswers(const v1::Plan& plan, NamedTensors& tensors);

  // How many rows have theirs.
  int64_t rows() const;

  // Takes the teacher's outputs for the next `rows` rows.
  void Append(int64_t rows, const LazyLogits& logits);

 private:
  void AppendTopTokens(int64_t at, const LazyLogits& logits);

  const v1::Plan& plan_;
  NamedTensors& tensors_;
};

// The student's corpus, with complete answers in its training batches.
Corpus WithAnswers(Corpus corpus, const NamedTensors& answers);

// The mean variance of an entry of the stored features, or 0 if there are none.
double FeatureVariance(const NamedTensors& answers);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DISTIL_ANSWERS_H_
