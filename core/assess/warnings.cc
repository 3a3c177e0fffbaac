#include "core/assess/warnings.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/errors.h"

namespace rankfold {
namespace {

using v1::Evaluation;

// How a task's models are compared.
struct Figure {
  std::string Text() const {
    return absl::StrFormat("%s %.4g%s", name, shown, unit);
  }

  // Higher is better.
  double score;
  // The changes in the score that are worth a word: a fall, and a last gain.
  double fall, gain;
  const char* name;
  double shown;
  const char* unit = "";
};

Figure FigureOf(const Evaluation& evaluation) {
  const double loss = evaluation.loss();
  if (evaluation.has_perplexity()) {
    return {-loss, 0.3, 0.1, "perplexity", evaluation.perplexity()};
  }
  if (!evaluation.has_accuracy() && !evaluation.has_micro_f1()) {
    return {-std::log(std::max(loss, 1e-30)), std::log(1.5), std::log(1.15),
            "squared error", loss};
  }
  const bool by_f1 = evaluation.has_entity_f1() || !evaluation.has_accuracy();
  double share =
      evaluation.has_auc() ? evaluation.auc() : evaluation.accuracy();
  if (by_f1) {
    share = evaluation.has_entity_f1() ? evaluation.entity_f1()
                                       : evaluation.micro_f1();
  }
  // About two standard errors.
  const double noise =
      2 * std::sqrt(share * (1 - share) /
                    static_cast<double>(evaluation.rows() + 1));
  if (evaluation.has_auc()) {
    return {share, 0.03 + noise, 0.01 + noise, "AUC", share};
  }
  if (by_f1) return {share, 0.05 + noise, 0.02 + noise, "F1", share};
  return {share, 0.05 + noise, 0.02 + noise, "accuracy", 100 * share, "%"};
}

bool FellSharply(const Evaluation& from, const Evaluation& to) {
  return FigureOf(from).score - FigureOf(to).score > FigureOf(to).fall;
}

std::string Against(const Evaluation& own, const Evaluation& other) {
  return absl::StrCat(
      FigureOf(own).Text(), " against ",
      absl::StrFormat("%.4g%s", FigureOf(other).shown, FigureOf(other).unit));
}

}  // namespace

bool IsBetter(const Evaluation& first, const Evaluation& second) {
  // A figure that overflowed is absent.
  if (first.has_perplexity() != second.has_perplexity()) {
    return first.has_perplexity();
  }
  return FigureOf(first).score > FigureOf(second).score;
}

std::vector<std::string> WarningsOfTraining(
    std::span<const Evaluation> evaluations) {
  if (evaluations.size() < 2) return {};
  const Evaluation& last = evaluations.back();
  const Evaluation& best = *std::ranges::min_element(evaluations, IsBetter);
  if (FellSharply(best, last)) {
    return {absl::StrCat(
        "The model fell sharply from where it stood ",
        best.step() == 0 ? "before training" : "earlier in the run", ": ",
        Against(last, best),
        ". If its size was cut, raise the target or train for longer; "
        "otherwise lower optimizer.learning_rate or training.epochs.")};
  }
  const Evaluation& before = evaluations[evaluations.size() - 2];
  // Every model improves over its first steps.
  if (2 * before.step() < last.step() ||
      FigureOf(last).score - FigureOf(before).score <= FigureOf(last).gain) {
    return {};
  }
  return {absl::StrCat(
      "The model was still improving at its end: ", Against(last, before),
      " one evaluation earlier. Raise training.epochs.")};
}

absl::Status CheckNotDiverged(const v1::Result& result, double training_loss,
                              const v1::DataSummary& data) {
  const int outputs =
      data.labels().empty() ? data.vocabulary_size() : data.labels_size();
  // Training standardises real labels, and evaluation does not.
  const bool real = data.has_label_deviation();
  double chance = real ? 1 : std::log(outputs);
  if (result.eval().has_threshold()) chance = outputs * std::numbers::ln2;
  const double usual =
      std::max(real ? std::pow(data.label_deviation(), 2) : chance,
               result.initial_eval().loss());
  // An overfitted model is confidently wrong too, but not on its own rows.
  const double most = training_loss > 3 * chance ? 3 : 30;
  if (result.eval().loss() <= most * usual) return absl::OkStatus();
  return Error(absl::StatusCode::kOutOfRange, "DIVERGED",
               absl::StrFormat(
                   "training diverged: the evaluation loss is %.3g, where a "
                   "guess has %.3g; lower optimizer.learning_rate, which is %g",
                   result.eval().loss(), usual,
                   result.spec().optimizer().learning_rate()));
}

std::vector<std::string> WarningsOfResult(const v1::Result& result) {
  const Evaluation& own = result.eval();
  const Evaluation& baseline = result.baseline_eval();
  std::vector<std::string> warnings;
  // With rare clicks, the likelier label is rightly always the same.
  const bool one_answer = own.commonest_prediction_share() >= 0.98 &&
                          !own.has_auc() && own.entity_f1() == 0 &&
                          own.accuracy() < 1;
  if (one_answer && (!IsBetter(own, baseline) ||
                     baseline.commonest_prediction_share() < 0.9)) {
    warnings.push_back(
        absl::StrFormat("The model gives %.1f%% of the rows the same answer. "
                        "Train it for longer, or with a larger size target.",
                        100 * own.commonest_prediction_share()));
  }
  if (result.has_baseline_eval() &&
      (baseline.name() == "linear" ? IsBetter(baseline, own)
                                   : !IsBetter(own, baseline))) {
    warnings.push_back(absl::StrCat(
        "The model does not beat the baseline \"", baseline.name(),
        "\" on the same rows: ", Against(own, baseline),
        result.spec().model().pretrained().empty()
            ? ". Train it for longer, or start from a pretrained model."
            : ". Train it for longer, on more rows, or with a larger size "
              "target."));
  }
  if (result.has_teacher_eval() && FellSharply(result.teacher_eval(), own)) {
    warnings.push_back(
        absl::StrCat("The model is far behind its teacher: ",
                     Against(own, result.teacher_eval()),
                     ". Raise the size target or training.epochs, or add "
                     "distillation.unlabelled."));
  }
  if (result.has_unrounded_eval() &&
      FellSharply(result.unrounded_eval(), own)) {
    warnings.push_back(
        absl::StrCat("The model fell sharply when it was rounded: ",
                     Against(own, result.unrounded_eval()),
                     ". Choose wider output.weights."));
  }
  return warnings;
}

}  // namespace rankfold
