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
    if (!(evaluation.*has)() ||
        (same_as != nullptr && (evaluation.*same_as)())) {
      return std::nullopt;
    }
    return (evaluation.*value)();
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
  // It is not shown beside this one.
  bool (v1::Evaluation::*same_as)() const = nullptr;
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
    {.has = &v1::Evaluation::has_macro_f1,
     .value = &v1::Evaluation::macro_f1,
     .before = "macro F1 ",
     .gauge = "job_eval_macro_f1_ratio",
     .help = "The mean F1 of the labels in the latest evaluation."},
    {.has = &v1::Evaluation::has_micro_f1,
     .value = &v1::Evaluation::micro_f1,
     .before = "micro F1 ",
     .title = "Micro F1",
     .gauge = "job_eval_micro_f1_ratio",
     .help = "The F1 of all labels together, for several labels a row.",
     .same_as = &v1::Evaluation::has_accuracy},
    {.has = &v1::Evaluation::has_entity_f1,
     .value = &v1::Evaluation::entity_f1,
     .before = "entity F1 ",
     .title = "Entity F1",
     .gauge = "job_eval_entity_f1_ratio",
     .help = "The F1 of whole entities in the latest evaluation."},
});

// These are large, and quote the data.
inline void ClearDetails(v1::Evaluation& evaluation) {
  evaluation.clear_classes();
  evaluation.clear_mistakes();
}

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_EVAL_METRICS_H_
