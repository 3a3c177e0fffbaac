#include "core/methods/method.h"

#include <memory>

namespace rankfold {

std::unique_ptr<Method> MakeDense(const MethodSources& sources) {
  return std::make_unique<Method>(sources.parameters);
}

}  // namespace rankfold
