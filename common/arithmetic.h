#ifndef RANKFOLD_COMMON_ARITHMETIC_H_
#define RANKFOLD_COMMON_ARITHMETIC_H_

#include <algorithm>
#include <cmath>
#include <concepts>
#include <type_traits>

namespace rankfold {

// Neither may be negative.
template <std::integral A, std::integral B>
constexpr std::common_type_t<A, B> CeilDivide(A dividend, B divisor) {
  return dividend / divisor + (dividend % divisor != 0 ? 1 : 0);
}

// The length of a run's last stage, which takes this share of it.
inline int64_t LastSteps(double share, int64_t steps) {
  return std::max<int64_t>(1, std::llround(share * static_cast<double>(steps)));
}

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_ARITHMETIC_H_
