#ifndef RANKFOLD_COMMON_STATUS_H_
#define RANKFOLD_COMMON_STATUS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define RETURN_IF_ERROR(expression)                                           \
  do {                                                                        \
    if (absl::Status status_or_error = (expression); !status_or_error.ok()) { \
      return status_or_error;                                                 \
    }                                                                         \
  } while (false)

#define RANKFOLD_JOIN_EXPANDED(a, b) a##b
#define RANKFOLD_JOIN(a, b) RANKFOLD_JOIN_EXPANDED(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define RANKFOLD_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) return std::move(result).status();        \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, expression)                          \
  RANKFOLD_ASSIGN_OR_RETURN(RANKFOLD_JOIN(result_, __LINE__), target, \
                            expression)

#endif  // RANKFOLD_COMMON_STATUS_H_
