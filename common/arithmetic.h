#ifndef RANKFOLD_COMMON_ARITHMETIC_H_
#define RANKFOLD_COMMON_ARITHMETIC_H_

#include <concepts>
#include <type_traits>

namespace rankfold {

// Neither may be negative.
template <std::integral A, std::integral B>
constexpr std::common_type_t<A, B> CeilDivide(A dividend, B divisor) {
  return dividend / divisor + (dividend % divisor != 0 ? 1 : 0);
}

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_ARITHMETIC_H_
