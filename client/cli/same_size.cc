#include "client/cli/same_size.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

// Widths go in this many steps at most, up to the other model's.
constexpr int kWidthSteps = 64;

int ScaledSize(int size, double scale, int multiple) {
  return multiple * std::max(1, static_cast<int>(size * scale / multiple));
}

v1::JobSpec Narrowed(v1::JobSpec spec, const v1::ModelSpec& full,
                     double scale) {
  v1::ModelSpec& model = *spec.mutable_model();
  if (!full.has_blocks()) {
    model.set_width(ScaledSize(full.width(), scale, 2));
    *model.mutable_bottom_layers() = full.bottom_layers();
    *model.mutable_top_layers() = full.top_layers();
    for (auto* sizes :
         {model.mutable_bottom_layers(), model.mutable_top_layers()}) {
      for (int& size : *sizes) size = ScaledSize(size, scale, 1);
    }
    return spec;
  }
  const int heads =
      std::clamp(static_cast<int>(full.width() * scale / 16), 1, full.heads());
  model.set_blocks(full.blocks());
  model.set_heads(heads);
  model.clear_key_value_heads();
  model.set_width(ScaledSize(full.width(), scale, 2 * heads));
  model.set_feed_forward(ScaledSize(full.feed_forward(), scale, 1));
  return spec;
}

// A large table would leave a dense model no width. So it gets half of the
// parameters, for the tokens that the rows use most. A language model keeps its
// tokens, on which its loss depends.
void FitVocabulary(const v1::Job& job, v1::DataSpec& data) {
  const v1::Plan& plan = job.plan();
  const v1::ModelSpec& model = plan.spec().model();
  if (!model.has_blocks() || job.result().eval().has_perplexity() ||
      data.tokenizer() == "bytes" || data.has_vocabulary_size() ||
      std::ranges::count(plan.spec().data().text_columns(), "input_ids") > 0) {
    return;
  }
  const double half = static_cast<double>(job.result().parameters()) / 2;
  const double per_squared_width =
      model.blocks() * (4 + 2.0 * model.feed_forward() / model.width());
  const double tokens =
      std::max(256.0, half / std::sqrt(half / per_squared_width));
  if (tokens >= plan.data().vocabulary_size()) return;
  data.clear_tokenizer();
  data.set_vocabulary_size(static_cast<int>(tokens));
}

// A spec that gives a shape would not get these by default.
void CopyTuning(const v1::JobSpec& other, v1::JobSpec& dense) {
  v1::ModelSpec& model = *dense.mutable_model();
  if (model.pooling() == 0) model.set_pooling(other.model().pooling());
  if (!model.has_dropout() && other.model().has_dropout()) {
    model.set_dropout(other.model().dropout());
  }
  if (!dense.optimizer().has_weight_decay()) {
    dense.mutable_optimizer()->set_weight_decay(
        other.optimizer().weight_decay());
  }
  if (!dense.training().has_batch_size()) {
    dense.mutable_training()->set_batch_size(other.training().batch_size());
  }
}

}  // namespace

absl::StatusOr<v1::JobSpec> OfSameSize(v1::JobSpec dense, const v1::Job& job,
                                       PlanSpec plan) {
  if (!job.has_result()) {
    return Error(absl::StatusCode::kFailedPrecondition, "NO_RESULT",
                 "the entry before it made no model whose size to match");
  }
  FitVocabulary(job, *dense.mutable_data());
  CopyTuning(job.plan().spec(), dense);
  std::optional<v1::JobSpec> fitting;
  for (int least = 1, most = kWidthSteps; least <= most;) {
    const int middle = (least + most) / 2;
    v1::JobSpec narrow = Narrowed(dense, job.plan().spec().model(),
                                  static_cast<double>(middle) / kWidthSteps);
    ASSIGN_OR_RETURN(const v1::Plan planned, plan(narrow));
    if (planned.size().model_bytes() <= job.result().model_bytes()) {
      fitting = std::move(narrow);
      least = middle + 1;
    } else {
      most = middle - 1;
    }
  }
  if (fitting) return *fitting;
  return Error(
      absl::StatusCode::kFailedPrecondition, "NO_DENSE_MODEL",
      absl::StrCat("no dense model is as small as ",
                   FormatBytes(job.result().model_bytes()), "; leave it out"));
}

}  // namespace rankfold
