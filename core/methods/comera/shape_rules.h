#ifndef RANKFOLD_CORE_METHODS_COMERA_SHAPE_RULES_H_
#define RANKFOLD_CORE_METHODS_COMERA_SHAPE_RULES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/methods/rules.h"

namespace rankfold {

// Whether the job decomposes a dense pretrained model.
inline bool Decomposes(const v1::ComeraSpec& comera) {
  return comera.has_calibration_tokens();
}

// The share of each matrix's entries with which a pretrained transformer starts
// if the spec has neither a rank nor a size.
inline constexpr double kStartingShare = 0.25;
inline constexpr double kLanguageModelStartingShare = 0.6;

// Each matrix's format, modes and starting ranks.
absl::StatusOr<std::vector<v1::LayerPlan>> PlanTensorTrains(
    const PlanSources& sources, const v1::JobSpec& spec);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_COMERA_SHAPE_RULES_H_
