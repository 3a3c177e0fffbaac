#ifndef RANKFOLD_CORE_ASSESS_LINEAR_MODEL_H_
#define RANKFOLD_CORE_ASSESS_LINEAR_MODEL_H_

#include <cstdint>
#include <span>
#include <vector>

#include "core/data/corpus.h"

namespace rankfold {

// A linear model on a row's tokens and pairs of neighbours, weighted by TF-IDF,
// or on its categories and binned numbers. It gives classes' logits, or one
// number. Its time and memory are bounded, however many rows there are.
class LinearModel {
 public:
  // Starts as the best constant answer. `corpus` must outlive this.
  explicit LinearModel(const Corpus& corpus);

  // By SGD, at the rate that does best on a hold-out of the training rows.
  void Fit();

  int outputs() const { return static_cast<int>(prior_.size()); }
  std::vector<float> Predict(const Example& row) const;

 private:
  struct Feature {
    uint64_t hash;
    float value;
  };

  std::vector<uint64_t> TermsOf(const Example& row) const;
  std::vector<Feature> FeaturesOf(const Example& row) const;
  float InverseFrequency(uint64_t term) const;
  std::vector<float> Score(std::span<const Feature> features) const;
  size_t PlaceOf(const Feature& feature) const;
  float TargetOf(const Example& row) const;
  std::span<const int32_t> LabelsOf(const Example& row) const;
  // The probabilities less the true ones.
  std::vector<float> Residuals(std::vector<float> scores,
                               const Example& row) const;
  void Train(std::span<const Example> rows, int64_t most_visits, float rate);
  double Error(std::span<const Example> rows) const;

  const Corpus& corpus_;
  std::span<const Example> rows_;
  bool pairs_;
  // Whether a row has any number of labels.
  bool sets_;
  std::vector<float> prior_;
  // Both are hashed.
  std::vector<float> weights_, inverse_frequencies_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_ASSESS_LINEAR_MODEL_H_
