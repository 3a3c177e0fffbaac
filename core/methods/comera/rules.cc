#include "core/methods/rules.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/errors.h"
#include "common/status.h"
#include "core/methods/common/layer_patterns.h"
#include "core/schema/model_size.h"

namespace rankfold {
namespace {

constexpr int64_t kShortRun = 200;
constexpr double kSlowRate = 2e-4;

double UsualGateRate(const v1::JobSpec& spec, int64_t steps) {
  // The late stage shrinks the gates that stay too. So short a run could not
  // make up for that, and leaves the pruning to the deadline.
  if (steps < kShortRun) return 0.01;
  // Adam moves a gate by at most its rate in a step, and a gate has to travel
  // from 1 to 0 in a part of the late stage.
  const double per_step = 1 / static_cast<double>(steps);
  const double rate = std::clamp(20 * per_step, 1e-3, 0.05);
  if (spec.optimizer().learning_rate() > kSlowRate ||
      spec.method().comera().target_ratio() == 1) {
    return rate;
  }
  // Slow cores cannot make up for fast gates either: whole layers go silent.
  // The gates must still move enough to show the deadline which are weakest.
  return std::min(rate, std::max(0.003, 2 * per_step));
}

double UsualLateFraction(const PlanSources& sources, int64_t steps) {
  // A new decoder recovers slowly from a cut, so a short run is cut sooner.
  const Transformer* body = sources.graph.transformer();
  const bool new_decoder =
      body != nullptr && body->causal && sources.pretrained == nullptr;
  return new_decoder && steps < kShortRun ? 1 : 0.5;
}

// Returns "" for a matrix that is to be tensorised.
std::string WhyDense(const Matrix& matrix, const v1::ComeraSpec& comera,
                     const Pretrained* pretrained) {
  if (matrix.choice == Matrix::Choice::kNever) return matrix.note;
  std::string reason = matrix.note;
  if (pretrained != nullptr && !pretrained->tensorised().empty()) {
    reason = pretrained->tensorised().contains(matrix.name)
                 ? ""
                 : "it is dense in the pretrained model";
  }
  if (const auto chosen = Chosen(comera.layers(), matrix)) {
    return *chosen ? "" : "method.comera.layers leaves it out";
  }
  return reason;
}

v1::LayerPlan Tensorise(const Matrix& matrix, const v1::JobSpec& spec,
                        const PlanSources& sources) {
  const auto& [graph, preset, pretrained] = sources;
  const v1::ComeraSpec& comera = spec.method().comera();
  const bool given = matrix.embedding ? comera.has_embedding_max_rank()
                                      : comera.has_max_rank();
  if (pretrained != nullptr && !given && !comera.has_order()) {
    const auto stored = pretrained->tensorised().find(matrix.name);
    // MatchPretrained refuses one of another size.
    if (stored != pretrained->tensorised().end() &&
        stored->second.rows() == matrix.rows &&
        stored->second.columns() == matrix.columns) {
      return stored->second;
    }
  }
  ShapeOptions options{.order = comera.order(),
                       .paper_modes = preset.paper_modes};
  if (matrix.embedding) {
    options.max_rank =
        given ? comera.embedding_max_rank() : preset.embedding_rank;
    return PlanTtm(matrix.name, matrix.rows, matrix.columns, options);
  }
  options.max_rank = given ? comera.max_rank() : preset.linear_rank;
  return PlanTt(matrix.name, matrix.rows, matrix.columns, options);
}

void WarnOfUnreachableTarget(const ModelGraph& graph, v1::Plan& plan) {
  const v1::ComeraSpec& comera = plan.spec().method().comera();
  LayerRanks least = InitialRanks(plan);
  for (const v1::LayerPlan& layer : plan.layers()) {
    if (!least.contains(layer.name())) continue;
    for (int& rank : least[layer.name()]) {
      rank = std::min(rank, LeastRank(layer, comera.min_rank()));
    }
  }
  const v1::ModelSize smallest = MeasureModel(graph, plan, least);
  const double least_ratio = static_cast<double>(smallest.core_parameters()) /
                             static_cast<double>(plan.size().core_parameters());
  if (comera.has_target_bytes() &&
      comera.target_bytes() < smallest.model_bytes()) {
    plan.add_warnings(absl::StrCat(
        "method.comera.target_bytes cannot be met: at the lowest ranks the "
        "model still has ",
        smallest.model_bytes(),
        " bytes. Raise it, or choose a smaller model."));
  } else if (comera.has_target_ratio() && comera.target_ratio() < least_ratio) {
    plan.add_warnings(absl::StrFormat(
        "method.comera.target_ratio cannot be met: the lowest ranks keep %.3g "
        "of the core entries. Raise it, or lower min_rank.",
        least_ratio));
  }
}

class Rules : public MethodRules {
 public:
  Rules() : MethodRules({.factorises = true}) {}

  // A model that was pruned once is not halved again unasked.
  void AdaptToPretrained(const Pretrained& model,
                         v1::JobSpec& spec) const override {
    if (!model.tensorised().empty() && spec.method().comera().target_case() ==
                                           v1::ComeraSpec::TARGET_NOT_SET) {
      spec.mutable_method()->mutable_comera()->set_target_ratio(1);
    }
  }

  void Resolve(const Preset& preset, v1::JobSpec& spec,
               SpecChecks& checks) const override {
    v1::ComeraSpec& comera = *spec.mutable_method()->mutable_comera();
    // Left unset, a pretrained model's own cores are kept.
    if (spec.model().pretrained().empty() || comera.has_max_rank()) {
      SET_DEFAULT(
          comera, embedding_max_rank,
          comera.has_max_rank() ? comera.max_rank() : preset.embedding_rank);
      SET_DEFAULT(comera, max_rank, preset.linear_rank);
    }
    const int max_rank =
        comera.has_max_rank() ? comera.max_rank() : preset.linear_rank;
    SET_DEFAULT(comera, min_rank, 1);
    SET_DEFAULT(comera, size_penalty, 0.005);
    SET_DEFAULT(comera, embedding_rate_scale, preset.embedding_rate_scale);
    checks.Whole("method.comera.max_rank", max_rank, 1, 512);
    if (comera.has_embedding_max_rank() &&
        comera.embedding_max_rank() != max_rank) {
      checks.Whole("method.comera.embedding_max_rank",
                   comera.embedding_max_rank(), 1, 512);
    }
    checks.Whole("method.comera.min_rank", comera.min_rank(), 0,
                 std::max(max_rank, 1));
    if (comera.has_late_fraction()) {
      checks.Real("method.comera.late_fraction", comera.late_fraction(), kTiny,
                  1);
    }
    checks.Real("method.comera.size_penalty", comera.size_penalty(), 0, 100);
    checks.Real("method.comera.embedding_rate_scale",
                comera.embedding_rate_scale(), kTiny, 1000);
    if (comera.has_target_bytes()) {
      checks.Whole("method.comera.target_bytes", comera.target_bytes(), 1,
                   int64_t{1} << 50);
    } else {
      SET_DEFAULT(comera, target_ratio, 0.5);
      checks.Real("method.comera.target_ratio", comera.target_ratio(), kTiny,
                  1);
    }
    if (comera.has_gate_learning_rate()) {
      checks.Real("method.comera.gate_learning_rate",
                  comera.gate_learning_rate(), 0, 1);
    }
    if (comera.has_order()) {
      checks.Whole("method.comera.order", comera.order(), 1, 8);
    }
  }

  void Check(const v1::JobSpec& spec, SpecChecks& checks) const override {
    checks.RefuseIf(
        spec.optimizer().kind() == v1::OptimizerSpec::KIND_SGD,
        "optimizer.kind",
        "comera's gates need the even steps of adamw to reach a size "
        "target; choose that, or another method");
    checks.RefuseIf(
        spec.optimizer().fp8_moments(), "optimizer.fp8_moments",
        "stores moments in groups, which comera's pruning would cut "
        "through; remove it, or choose another method");
  }

  absl::StatusOr<std::vector<v1::LayerPlan>> PlanLayers(
      const PlanSources& sources, const v1::JobSpec& spec) const override {
    const v1::ComeraSpec& comera = spec.method().comera();
    const std::vector<Matrix> matrices = sources.graph.Matrices();
    RETURN_IF_ERROR(
        CheckPatterns(comera.layers(), "method.comera.layers", matrices));
    std::vector<v1::LayerPlan> layers;
    for (const Matrix& matrix : matrices) {
      const std::string reason = WhyDense(matrix, comera, sources.pretrained);
      if (reason.empty()) {
        layers.push_back(Tensorise(matrix, spec, sources));
      } else {
        layers.push_back(PlanDense(matrix.name, matrix.rows, matrix.columns));
        layers.back().set_note("stays dense: " + reason);
      }
    }
    return layers;
  }

  absl::Status CompletePlan(const PlanSources& sources,
                            v1::Plan& plan) const override {
    v1::ComeraSpec& comera =
        *plan.mutable_spec()->mutable_method()->mutable_comera();
    SET_DEFAULT(comera, gate_learning_rate,
                UsualGateRate(plan.spec(), plan.total_steps()));
    SET_DEFAULT(comera, late_fraction,
                UsualLateFraction(sources, plan.total_steps()));
    if (plan.size().core_parameters() == 0) {
      return FieldError("method.comera.max_rank",
                        "no layer is smaller as a tensor train at this rank; "
                        "lower it, or use `method: dense`");
    }
    WarnOfUnreachableTarget(sources.graph, plan);
    if (sources.pretrained != nullptr &&
        sources.pretrained->tensorised().empty() &&
        plan.size().tensorised_compression_ratio() > 10) {
      plan.add_warnings(absl::StrFormat(
          "The pretrained matrices become %.0f times smaller, which loses most "
          "of what they know. Raise method.comera.max_rank, choose fewer "
          "method.comera.layers, or use `method: dense`.",
          plan.size().tensorised_compression_ratio()));
    }
    return absl::OkStatus();
  }
};

}  // namespace

const MethodRules& ComeraRules() {
  static const auto* const instance = new Rules();
  return *instance;
}

}  // namespace rankfold
