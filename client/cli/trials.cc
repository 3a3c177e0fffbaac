#include "client/cli/trials.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "common/json.h"

namespace rankfold {
namespace {

// The task's usual figure, if that is at most 1 and higher is better.
std::optional<double> BoundedScore(const v1::Evaluation& evaluation) {
  if (evaluation.has_perplexity()) return std::nullopt;
  if (evaluation.has_auc()) return evaluation.auc();
  if (evaluation.has_entity_f1()) return evaluation.entity_f1();
  if (evaluation.has_accuracy()) return evaluation.accuracy();
  if (evaluation.has_micro_f1()) return evaluation.micro_f1();
  return std::nullopt;
}

double StandardError(const v1::Evaluation& evaluation) {
  const auto rows = static_cast<double>(evaluation.rows() + 1);
  if (const auto score = BoundedScore(evaluation)) {
    return std::sqrt(*score * (1 - *score) / rows);
  }
  // A row of a language model has many targets.
  return (evaluation.has_perplexity() ? 0.2 : 1.4) * ShortfallOf(evaluation) /
         std::sqrt(rows);
}

// Negative while a teacher is tuned.
double ShareOfRun(const v1::Plan& plan, int64_t step) {
  const int64_t before = plan.teacher().total_steps();
  return static_cast<double>(step - before) /
         static_cast<double>(plan.total_steps() - before);
}

double ExpectedBytes(const v1::Plan& plan) {
  const v1::ModelSize& size = plan.size();
  const auto bytes = static_cast<double>(size.model_bytes());
  const v1::ComeraSpec& comera = plan.spec().method().comera();
  if (comera.has_target_bytes()) {
    return std::min(bytes, static_cast<double>(comera.target_bytes()));
  }
  return bytes * (1 - (1 - comera.target_ratio()) *
                          static_cast<double>(size.core_parameters()) /
                          static_cast<double>(size.parameters()));
}

bool CanReplace(const v1::Job& rival, const v1::Job& own) {
  const v1::JobSpec& spec = own.plan().spec();
  const v1::JobSpec& other = rival.plan().spec();
  return rival.state() != v1::Job::STATE_FAILED &&
         other.task() == spec.task() &&
         StableBytes(other.data()) == StableBytes(spec.data()) &&
         other.method().comera().target_speedup() >=
             spec.method().comera().target_speedup() &&
         ExpectedBytes(rival.plan()) <= 1.02 * ExpectedBytes(own.plan());
}

// A slow starter may yet win, so the margin is wider early in a run.
bool IsFarBehind(const v1::Evaluation& own, double share,
                 const History& rival) {
  const v1::Evaluation* then = nullptr;
  for (const v1::Evaluation& evaluation : rival.evaluations) {
    const double its = ShareOfRun(rival.job.plan(), evaluation.step());
    if (its > 0 && its <= share + 1e-9) then = &evaluation;
  }
  return then != nullptr &&
         ShortfallOf(own) > ShortfallOf(*then) * (1 + 0.25 * (1 - share)) +
                                2 * StandardError(own);
}

}  // namespace

double ShortfallOf(const v1::Evaluation& evaluation) {
  if (const auto score = BoundedScore(evaluation)) return 1 - *score;
  return evaluation.has_nats_per_byte() ? evaluation.nats_per_byte()
                                        : evaluation.loss();
}

bool IsPoor(const Trial& trial, const std::vector<Trial>& all) {
  const auto& evaluations = trial.history.evaluations;
  if (evaluations.size() < 2) return false;
  const v1::Evaluation& latest = evaluations.back();
  const v1::Evaluation& previous = evaluations[evaluations.size() - 2];
  const auto share = [&](const v1::Evaluation& evaluation) {
    return ShareOfRun(trial.job().plan(), evaluation.step());
  };
  if (share(latest) < 0.25 || share(latest) == 1) return false;
  return std::ranges::any_of(all, [&](const Trial& rival) {
    return &rival != &trial && !rival.history.evaluations.empty() &&
           CanReplace(rival.job(), trial.job()) &&
           IsFarBehind(latest, share(latest), rival.history) &&
           IsFarBehind(previous, share(previous), rival.history);
  });
}

bool IsOnFront(const Trial& trial, const std::vector<Trial>& all) {
  if (!trial.job().has_result()) return false;
  const auto place = [](const Trial& one) {
    const v1::Result& result = one.job().result();
    return std::pair(result.model_bytes(), ShortfallOf(result.eval()));
  };
  const auto own = place(trial);
  return std::ranges::none_of(all, [&](const Trial& rival) {
    const auto other = place(rival);
    return rival.job().has_result() && other != own &&
           other.first <= own.first && other.second <= own.second;
  });
}

}  // namespace rankfold
