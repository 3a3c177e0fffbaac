#ifndef RANKFOLD_CORE_INFER_CLICK_RATE_H_
#define RANKFOLD_CORE_INFER_CLICK_RATE_H_

#include <functional>

#include "absl/functional/function_ref.h"
#include "core/data/corpus.h"
#include "core/infer/network.h"

namespace rankfold {

// Shifts the bias of a model with one logit, so that its mean prediction on
// training rows is their click rate. A short run ends far from that.
// Returns what puts the bias back.
std::function<void()> MatchClickRate(Network& network, const Corpus& corpus,
                                     absl::FunctionRef<void()> after_batch);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_INFER_CLICK_RATE_H_
