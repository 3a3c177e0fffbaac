#ifndef RANKFOLD_CORE_OPTIM_ADALOMO_H_
#define RANKFOLD_CORE_OPTIM_ADALOMO_H_

#include "core/layers/parameters.h"
#include "core/optim/own_rule.h"

namespace rankfold {

// AdaLomo's rule (arXiv 2310.10511) for a matrix or a vector. It keeps no first
// moments, and of a matrix's second ones only the rows' and columns' means.
OwnRule MakeAdaLomo(const Parameter& parameter, double weight_decay,
                    Parameters& parameters);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_OPTIM_ADALOMO_H_
