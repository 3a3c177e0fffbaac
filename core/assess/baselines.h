#ifndef RANKFOLD_CORE_ASSESS_BASELINES_H_
#define RANKFOLD_CORE_ASSESS_BASELINES_H_

#include "core/data/corpus.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

// The figures, on the evaluation rows, of the best of the task's simple models:
// the "constant" answer or a "linear" model or, for a language model, the
// tokens' "unigram" frequencies.
v1::Evaluation EvaluateBaselines(const Corpus& corpus);

// Those of the commonest label, or of the labels' mean.
v1::Evaluation EvaluateConstant(const Corpus& corpus);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_ASSESS_BASELINES_H_
