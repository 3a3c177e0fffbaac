#ifndef RANKFOLD_COMMON_VERSION_H_
#define RANKFOLD_COMMON_VERSION_H_

#include <string_view>

namespace rankfold {

inline constexpr std::string_view kVersion = "0.1.0";

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_VERSION_H_
