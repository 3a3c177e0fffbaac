#include "core/methods/rules.h"

#include "core/schema/shapes.h"

namespace rankfold {

absl::StatusOr<std::vector<v1::LayerPlan>> MethodRules::PlanLayers(
    const PlanSources& sources, const v1::JobSpec& spec) const {
  std::vector<v1::LayerPlan> layers;
  for (const Matrix& matrix : sources.graph.Matrices()) {
    layers.push_back(PlanDense(matrix.name, matrix.rows, matrix.columns));
  }
  return layers;
}

}  // namespace rankfold
