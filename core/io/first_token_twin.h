#ifndef RANKFOLD_CORE_IO_FIRST_TOKEN_TWIN_H_
#define RANKFOLD_CORE_IO_FIRST_TOKEN_TWIN_H_

#include "core/layers/parameters.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// Rewrites a dense encoder that pools by the mean as one with the same logits
// and transformers' own head. An added block attends to all tokens equally, and
// so puts their normalised mean at the first.
void ToFirstTokenPooling(v1::Plan& plan, NamedTensors& tensors);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_IO_FIRST_TOKEN_TWIN_H_
