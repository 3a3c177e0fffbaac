#ifndef RANKFOLD_CORE_METHODS_ADAPTERS_H_
#define RANKFOLD_CORE_METHODS_ADAPTERS_H_

#include <memory>

#include "core/methods/method.h"

namespace rankfold {

// Methods that train both factors of a change B A to each matrix.

// `lora` (arXiv 2106.09685): one adapter, merged after the last step.
std::unique_ptr<Method> MakeLora(const v1::Plan& plan, Parameters& parameters);
// `lte` (arXiv 2402.16828): an adapter for each head. The mean of what they
// have learnt is merged every few steps.
std::unique_ptr<Method> MakeLte(const v1::Plan& plan, Parameters& parameters);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_ADAPTERS_H_
