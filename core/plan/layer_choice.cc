#include "core/plan/layer_choice.h"

#include <fnmatch.h>

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/status.h"
#include "common/text.h"
#include "core/plan/layout.h"
#include "core/plan/method_traits.h"
#include "core/plan/presets.h"

namespace rankfold {
namespace {

bool Matches(const std::string& pattern, const Matrix& matrix) {
  return fnmatch(pattern.c_str() + (pattern.starts_with('!') ? 1 : 0),
                 matrix.name.c_str(), 0) == 0;
}

absl::Status CheckPatterns(const Patterns& patterns, const std::string& field,
                           const Layout& layout) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::none_of(layout.matrices, [&](const Matrix& matrix) {
          return Matches(pattern, matrix);
        })) {
      return FieldError(
          field,
          absl::StrCat(
              Quote(pattern),
              " matches no layer; a pattern covers a whole name, such as ",
              layout.matrices[1].name, ", so put * around a part"));
    }
  }
  return absl::OkStatus();
}

bool TakesUpdates(const Matrix& matrix) {
  return !matrix.embedding && !matrix.output;
}

absl::Status CheckUpdatePatterns(const Patterns& patterns,
                                 const std::string& field,
                                 const Layout& layout) {
  for (const std::string& pattern : patterns) {
    if (!pattern.starts_with('!') &&
        std::ranges::none_of(layout.matrices, [&](const Matrix& matrix) {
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

// Whether the patterns choose a matrix, if they have a say. Those that start by
// excluding change the default; others replace it.
std::optional<bool> Chosen(const Patterns& patterns, const Matrix& matrix) {
  std::optional<bool> chosen;
  if (!patterns.empty() && !patterns[0].starts_with('!')) chosen = false;
  for (const std::string& pattern : patterns) {
    if (Matches(pattern, matrix)) chosen = !pattern.starts_with('!');
  }
  return chosen;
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
  const std::optional<LowRankSettings> low_rank = LowRankOf(method);
  const std::string field =
      absl::StrCat("method.", MethodName(plan.spec()), ".layers");
  RETURN_IF_ERROR(CheckPatterns(
      low_rank ? low_rank->layers : method.comera().layers(), field, layout));
  if (low_rank) {
    RETURN_IF_ERROR(CheckUpdatePatterns(low_rank->layers, field, layout));
  }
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
    if (low_rank && TakesUpdates(matrix) &&
        Chosen(low_rank->layers, matrix)
            .value_or(matrix.choice == Matrix::Choice::kTensorise)) {
      // An estimator's subspace lies among the inputs alone.
      const int64_t most = IsEstimator(method)
                               ? matrix.rows
                               : std::min(matrix.rows, matrix.columns);
      layer.set_update_rank(
          static_cast<int>(std::min<int64_t>(low_rank->rank, most)));
    }
    layer.set_embedding(matrix.embedding);
    layer.set_bias(matrix.bias);
    *plan.add_layers() = std::move(layer);
  }
  if (low_rank &&
      std::ranges::none_of(plan.layers(), &v1::LayerPlan::has_update_rank)) {
    return FieldError(field, low_rank->layers.empty()
                                 ? "by default takes only wide layers, and "
                                   "this model has none; set it to \"*\""
                                 : "leaves the method no layer; exclude fewer");
  }
  return absl::OkStatus();
}

}  // namespace rankfold
