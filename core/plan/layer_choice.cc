#include "core/plan/layer_choice.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/status.h"
#include "common/text.h"
#include "core/plan/layout.h"
#include "core/plan/presets.h"

namespace rankfold {
namespace {

bool Matches(const std::string& pattern, const Matrix& matrix) {
  return fnmatch(pattern.c_str() + (pattern.starts_with('!') ? 1 : 0),
                 matrix.name.c_str(), 0) == 0;
}

absl::Status CheckPatterns(const v1::ComeraSpec& comera, const Layout& layout) {
  for (const std::string& pattern : comera.layers()) {
    if (std::ranges::none_of(layout.matrices, [&](const Matrix& matrix) {
          return Matches(pattern, matrix);
        })) {
      return FieldError(
          "method.comera.layers",
          absl::StrCat(
              Quote(pattern),
              " matches no layer; a pattern covers a whole name, such as ",
              layout.matrices[1].name, ", so put * around a part"));
    }
  }
  return absl::OkStatus();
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
  // Patterns that start by excluding change the default; others replace it.
  constexpr char kNotChosen[] = "method.comera.layers leaves it out";
  if (!comera.layers().empty() && !comera.layers(0).starts_with('!')) {
    reason = kNotChosen;
  }
  for (const std::string& pattern : comera.layers()) {
    if (Matches(pattern, matrix)) {
      reason = pattern.starts_with('!') ? kNotChosen : "";
    }
  }
  return reason;
}

v1::LayerPlan Tensorise(const Matrix& matrix, const v1::JobSpec& spec,
                        const Pretrained* pretrained) {
  const v1::ComeraSpec& comera = spec.method().comera();
  const bool given = matrix.embedding ? comera.has_embedding_max_rank()
                                      : comera.has_max_rank();
  if (pretrained != nullptr && !given && !comera.has_order()) {
    const auto stored = pretrained->tensorised().find(matrix.name);
    // Match refuses one of another size.
    if (stored != pretrained->tensorised().end() &&
        stored->second.rows() == matrix.rows &&
        stored->second.columns() == matrix.columns) {
      return stored->second;
    }
  }
  const Preset* named = FindPreset(spec.model().preset());
  const Preset& preset = named != nullptr ? *named : DefaultPreset(spec.task());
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

}  // namespace

absl::Status PlanLayers(const Pretrained* pretrained, v1::Plan& plan) {
  const v1::MethodSpec& method = plan.spec().method();
  const Layout layout = LayoutOf(plan);
  RETURN_IF_ERROR(CheckPatterns(method.comera(), layout));
  for (const Matrix& matrix : layout.matrices) {
    v1::LayerPlan layer = PlanDense(matrix.name, matrix.rows, matrix.columns);
    if (method.has_comera()) {
      const std::string reason = WhyDense(matrix, method.comera(), pretrained);
      if (reason.empty()) {
        layer = Tensorise(matrix, plan.spec(), pretrained);
      } else {
        layer.set_note("stays dense: " + reason);
      }
    }
    layer.set_embedding(matrix.embedding);
    layer.set_bias(matrix.bias);
    *plan.add_layers() = std::move(layer);
  }
  return absl::OkStatus();
}

}  // namespace rankfold
