#include "core/methods/common/low_rank_rules.h"

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

bool TakesUpdates(const Matrix& matrix) {
  return !matrix.embedding && !matrix.output;
}

absl::Status CheckUpdatePatterns(const Patterns& patterns,
                                 const std::string& field,
                                 const std::vector<Matrix>& matrices) {
  for (const std::string& pattern : patterns) {
    if (!pattern.starts_with('!') &&
        std::ranges::none_of(matrices, [&](const Matrix& matrix) {
          return TakesUpdates(matrix) && Matches(pattern, matrix);
        })) {
      return FieldError(
          field, absl::StrCat(Quote(pattern),
                              " matches only embeddings or the output layer, "
                              "which take no low-rank update; remove it"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<v1::LayerPlan>> LowRankRules::PlanLayers(
    const PlanSources& sources, const v1::JobSpec& spec) const {
  const Settings settings = SettingsOf(spec.method());
  const std::vector<Matrix> matrices = sources.graph.Matrices();
  const std::string field = MethodField(spec, "layers");
  RETURN_IF_ERROR(CheckPatterns(settings.layers, field, matrices));
  RETURN_IF_ERROR(CheckUpdatePatterns(settings.layers, field, matrices));
  std::vector<v1::LayerPlan> layers;
  for (const Matrix& matrix : matrices) {
    layers.push_back(PlanDense(matrix.name, matrix.rows, matrix.columns));
    if (TakesUpdates(matrix) &&
        Chosen(settings.layers, matrix)
            .value_or(matrix.choice == Matrix::Choice::kTensorise)) {
      const int64_t most = settings.inputs_only
                               ? matrix.rows
                               : std::min(matrix.rows, matrix.columns);
      layers.back().set_update_rank(
          static_cast<int>(std::min<int64_t>(settings.rank, most)));
    }
  }
  if (std::ranges::any_of(layers, &v1::LayerPlan::has_update_rank)) {
    return layers;
  }
  return FieldError(field, settings.layers.empty()
                               ? "by default takes only wide layers, and "
                                 "this model has none; set it to \"*\""
                               : "leaves the method no layer; exclude fewer");
}

std::string MethodField(const v1::JobSpec& spec, std::string_view key) {
  return absl::StrCat("method.", MethodName(spec), ".", key);
}

int UsualUpdateRank(const Preset& preset, const v1::JobSpec& spec) {
  if (!spec.model().pretrained().empty()) return 8;
  return preset.update_rank > 0 ? preset.update_rank
                                : std::max(1, spec.model().width() / 4);
}

}  // namespace rankfold
