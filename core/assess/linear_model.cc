#include "core/assess/linear_model.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "common/hash.h"
#include "core/data/batches.h"
#include "core/tasks/multi_label_classification/label_set.h"
#include "core/tasks/registry.h"

namespace rankfold {
namespace {

constexpr int64_t kMostWeights = 1 << 21;
constexpr int64_t kFrequencyBins = 1 << 18;
constexpr int64_t kMostEpochs = 8;
constexpr int64_t kMostVisits = 300'000;
constexpr double kMostProducts = 3e9;

void SortAndMerge(std::vector<uint64_t>& terms) {
  std::ranges::sort(terms);
  terms.erase(std::unique(terms.begin(), terms.end()), terms.end());
}

void Softmax(std::vector<float>& scores) {
  const float most = std::ranges::max(scores);
  float sum = 0;
  for (float& score : scores) sum += score = std::exp(score - most);
  for (float& score : scores) score /= sum;
}

}  // namespace

LinearModel::LinearModel(const Corpus& corpus)
    : corpus_(corpus),
      rows_(corpus.LabelledRows()),
      pairs_(corpus.info.detected().text_columns_size() == 2 &&
             corpus.info.detected().prompt().empty()),
      sets_(TaskOf(corpus.info.task()).row_format().label ==
            RowFormat::Label::kSet),
      prior_(std::max(corpus.info.summary().labels_size(), 1)) {
  if (outputs() == 1) return;
  for (const Example& row : rows_) {
    for (const int32_t label : LabelsOf(row)) ++prior_[label];
  }
  for (float& count : prior_) {
    count =
        std::log((count + 0.5F) /
                 (sets_ ? static_cast<float>(rows_.size()) - count + 0.5F : 1));
  }
}

std::span<const int32_t> LinearModel::LabelsOf(const Example& row) const {
  return sets_ ? LabelSetOf(corpus_, row).value_or(std::span<const int32_t>())
               : std::span(&row.label, 1);
}

std::vector<float> LinearModel::Residuals(std::vector<float> scores,
                                          const Example& row) const {
  if (sets_) {
    for (float& score : scores) score = 1 / (1 + std::exp(-score));
  } else {
    Softmax(scores);
  }
  for (const int32_t label : LabelsOf(row)) scores[label] -= 1;
  return scores;
}

// In units of the labels' deviation, from their mean.
float LinearModel::TargetOf(const Example& row) const {
  const v1::DataSummary& summary = corpus_.info.summary();
  return static_cast<float>(
      (std::bit_cast<float>(corpus_.TargetsOf(row, 1)[0]) -
       summary.label_mean()) /
      summary.label_deviation());
}

std::vector<uint64_t> LinearModel::TermsOf(const Example& row) const {
  const std::span<const int32_t> tokens = corpus_.TokensOf(row);
  std::vector<uint64_t> terms;
  if (const int categories = corpus_.info.summary().table_rows_size();
      categories > 0) {
    for (int i = 0; i < row.length; ++i) {
      terms.push_back(
          Combine(i, i < categories
                         ? tokens[i]
                         : std::lround(3 * std::bit_cast<float>(tokens[i]))));
    }
    return terms;
  }
  const std::span<const int32_t> first =
      tokens.first(pairs_ ? row.first_length : row.length);
  for (size_t i = 0; i < tokens.size(); ++i) {
    // A token of a second text counts as another if the first has it too.
    const uint64_t part =
        i < first.size()
            ? 0
            : 1 + static_cast<uint64_t>(std::ranges::find(first, tokens[i]) !=
                                        first.end());
    terms.push_back(Combine(part, tokens[i]));
    if (i > 0 && !pairs_) terms.push_back(Combine(terms.back(), tokens[i - 1]));
  }
  SortAndMerge(terms);
  return terms;
}

float LinearModel::InverseFrequency(uint64_t term) const {
  return corpus_.info.summary().table_rows().empty()
             ? inverse_frequencies_[term % inverse_frequencies_.size()]
             : 1;
}

std::vector<LinearModel::Feature> LinearModel::FeaturesOf(
    const Example& row) const {
  std::vector<Feature> features;
  float squares = 0;
  for (const uint64_t term : TermsOf(row)) {
    const float value = InverseFrequency(term);
    features.push_back({term, value});
    squares += value * value;
  }
  for (Feature& feature : features) {
    feature.value /= std::sqrt(std::max(squares, 1.0F));
  }
  if (!pairs_) return features;
  // How much of each text the other has.
  const std::span<const int32_t> tokens = corpus_.TokensOf(row);
  const std::array texts = {tokens.first(row.first_length),
                            tokens.subspan(row.first_length)};
  for (size_t side = 0; side < 2; ++side) {
    float shared = 0;
    float all = 1e-6F;
    for (const int32_t token : texts[side]) {
      const float weight = InverseFrequency(Combine(0, token));
      all += weight;
      if (std::ranges::count(texts[1 - side], token) > 0) shared += weight;
    }
    features.push_back(
        {Combine(3 + side, std::lround(10 * shared / all)), 0.7F});
  }
  return features;
}

size_t LinearModel::PlaceOf(const Feature& feature) const {
  return feature.hash % (weights_.size() - prior_.size());
}

std::vector<float> LinearModel::Score(std::span<const Feature> features) const {
  std::vector<float> scores = prior_;
  for (const Feature& feature : features) {
    const float* weight = &weights_[PlaceOf(feature)];
    for (float& score : scores) score += feature.value * *weight++;
  }
  return scores;
}

void LinearModel::Train(std::span<const Example> rows, int64_t most_visits,
                        float rate) {
  std::ranges::fill(weights_, 0);
  const int64_t count = std::ssize(rows);
  const int64_t visits = std::min(most_visits, kMostEpochs * count);
  for (int64_t visit = 0; visit < visits; ++visit) {
    const Example& row =
        rows[Shuffled(visit % count, count, Mix64(visit / count))];
    const std::vector<Feature> features = FeaturesOf(row);
    std::vector<float> errors = Score(features);
    if (outputs() == 1) {
      // A step of a squared error must not overshoot.
      errors[0] = (errors[0] - TargetOf(row)) / 32;
    } else {
      errors = Residuals(std::move(errors), row);
    }
    const float step =
        rate * static_cast<float>(visits - visit) / static_cast<float>(visits);
    for (const Feature& feature : features) {
      float* weight = &weights_[PlaceOf(feature)];
      for (const float error : errors) {
        *weight++ -= step * feature.value * error;
      }
    }
  }
}

double LinearModel::Error(std::span<const Example> rows) const {
  double sum = 0;
  for (const Example& row : rows) {
    std::vector<float> scores = Score(FeaturesOf(row));
    if (outputs() == 1) {
      sum += std::pow(scores[0] - TargetOf(row), 2);
      continue;
    }
    if (sets_) {
      for (const float error : Residuals(std::move(scores), row)) {
        sum -= std::log(1 - std::abs(error) + 1e-3);
      }
      continue;
    }
    Softmax(scores);
    sum -= std::log(scores[row.label] + 1e-3);
  }
  return sum;
}

void LinearModel::Fit() {
  const std::span<const Example> counted =
      rows_.first(std::min<size_t>(rows_.size(), kMostVisits));
  const int64_t terms = 2 * CountTokens(counted) + 64;
  weights_.resize(std::min(kMostWeights, 4 * terms * outputs()) + outputs());
  inverse_frequencies_.resize(std::min(kFrequencyBins, 8 * terms));
  for (const Example& row : counted) {
    for (const uint64_t term : TermsOf(row)) {
      ++inverse_frequencies_[term % inverse_frequencies_.size()];
    }
  }
  for (float& count : inverse_frequencies_) {
    // A term that no row has would only shorten the others.
    count = count == 0
                ? 0
                : 1 + std::log(static_cast<float>(counted.size()) / count);
  }
  const double products = static_cast<double>(terms) /
                          static_cast<double>(counted.size()) *
                          (outputs() + 40);
  const int64_t visits = std::clamp<int64_t>(
      std::llround(kMostProducts / products), 100, kMostVisits);
  // The rows are in the order of their hashes, so any part is a random one.
  const size_t held_out = std::min<size_t>(rows_.size() / 5, visits / 100);
  const std::span<const Example> rest = rows_.subspan(held_out);
  float best_rate = 0;
  double least_error = std::numeric_limits<double>::infinity();
  for (const float rate : {16.0F, 4.0F, 1.0F, 0.25F, 0.06F}) {
    // As many epochs as the last run takes, on a sixth of the rows at least.
    const size_t count =
        rest.size() * kMostEpochs * 6 <= static_cast<size_t>(visits)
            ? rest.size()
            : rest.size() / 6 + 1;
    Train(rest.first(std::min(count, rest.size())), visits / 6, rate);
    if (const double error = Error(rows_.first(held_out));
        error < least_error) {
      least_error = error;
      best_rate = rate;
    }
  }
  Train(rows_, visits, best_rate);
}

std::vector<float> LinearModel::Predict(const Example& row) const {
  std::vector<float> scores =
      weights_.empty() ? prior_ : Score(FeaturesOf(row));
  if (outputs() == 1) {
    const v1::DataSummary& summary = corpus_.info.summary();
    scores[0] = static_cast<float>(scores[0] * summary.label_deviation() +
                                   summary.label_mean());
  }
  return scores;
}

}  // namespace rankfold
