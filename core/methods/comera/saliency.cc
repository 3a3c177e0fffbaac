#include "core/methods/comera/saliency.h"

#include <ATen/TensorOperators.h>

namespace rankfold {

Saliency::Saliency(const TensorTrains& trains, double steps)
    : trains_(trains),
      steps_(steps),
      scores_(trains.gates().new_zeros(trains.gates().sizes())) {}

void Saliency::Add(const at::Tensor& gradient) {
  const at::Tensor squares = gradient.view_as(scores_).square();
  // Each step counts alike, however large its loss.
  scores_.lerp_(squares / squares.sum().clamp_min(1e-30), 1 / steps_);
}

void Saliency::Compact(const at::Tensor& was_live) {
  const at::Tensor& live = trains_.live();
  scores_ = scores_.new_zeros(live.sizes())
                .masked_scatter_(live, scores_.masked_select(was_live));
}

}  // namespace rankfold
