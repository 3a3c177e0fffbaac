#include "core/methods/rules.h"

namespace rankfold {

const MethodRules& DenseRules() {
  static const auto* const instance =
      new MethodRules({.fine_tuning_rate = 5e-5, .plain_updates = true});
  return *instance;
}

}  // namespace rankfold
