#ifndef RANKFOLD_COMMON_EVAL_METRICS_H_
#define RANKFOLD_COMMON_EVAL_METRICS_H_

#include <array>
#include <optional>
#include <string_view>

#include "rankfold/v1/job.pb.h"

namespace rankfold {

// How the command, its reports and Prometheus show one figure of an Evaluation.
struct EvalMetric {
  // Nothing if the task has no such figure.
  std::optional<double> In(const v1::Evaluation& evaluation) const {
    return (evaluation.*has)() ? std::optional((evaluation.*value)())
                               : std::nullopt;
  }

  bool (v1::Evaluation::*has)() const;
  double (v1::Evaluation::*value)() const;
  // In a line of text, the figure times `scale` stands between these two.
  std::string_view before, after;
  int digits = 4;
  double scale = 1;
  // Set for a figure by which models are judged. Reports chart all of those,
  // and a list of jobs shows the last that a job has.
  const char* title = nullptr;
  const char* gauge;
  const char* help;
};

inline constexpr auto kEvalMetrics = std::to_array<EvalMetric>({
    {.has = &v1::Evaluation::has_accuracy,
     .value = &v1::Evaluation::accuracy,
     .before = "accuracy ",
     .after = "%",
     .digits = 2,
     .scale = 100,
     .title = "Accuracy, %",
     .gauge = "job_eval_accuracy_ratio",
     .help = "The accuracy of the latest evaluation."},
    {.has = &v1::Evaluation::has_auc,
     .value = &v1::Evaluation::auc,
     .before = "AUC ",
     .title = "AUC",
     .gauge = "job_eval_auc_ratio",
     .help = "The AUC of the latest evaluation."},
    {.has = &v1::Evaluation::has_normalised_cross_entropy,
     .value = &v1::Evaluation::normalised_cross_entropy,
     .before = "normalised cross-entropy ",
     .gauge = "job_eval_normalised_cross_entropy",
     .help = "The latest evaluation's loss over that of its click rate."},
    {.has = &v1::Evaluation::has_perplexity,
     .value = &v1::Evaluation::perplexity,
     .before = "perplexity ",
     .digits = 2,
     .title = "Perplexity",
     .gauge = "job_eval_perplexity",
     .help = "The perplexity of the latest evaluation."},
    {.has = &v1::Evaluation::has_nats_per_byte,
     .value = &v1::Evaluation::nats_per_byte,
     .after = " nats a byte",
     .digits = 3,
     .gauge = "job_eval_nats_per_byte",
     .help = "The latest evaluation's loss for each byte of text."},
    {.has = &v1::Evaluation::has_pearson,
     .value = &v1::Evaluation::pearson,
     .before = "Pearson ",
     .gauge = "job_eval_pearson",
     .help = "The correlation of the latest evaluation's predictions with the "
             "labels."},
    {.has = &v1::Evaluation::has_spearman,
     .value = &v1::Evaluation::spearman,
     .before = "Spearman ",
     .title = "Spearman",
     .gauge = "job_eval_spearman",
     .help = "The same correlation, of their ranks."},
});

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_EVAL_METRICS_H_
