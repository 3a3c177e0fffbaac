#ifndef RANKFOLD_COMMON_JOB_STATES_H_
#define RANKFOLD_COMMON_JOB_STATES_H_

#include <string>

#include "rankfold/v1/job.pb.h"

namespace rankfold {

inline bool IsFinal(v1::Job::State state) {
  return state == v1::Job::STATE_SUCCEEDED || state == v1::Job::STATE_FAILED ||
         state == v1::Job::STATE_CANCELLED;
}

// The method's key in a resolved spec, such as "comera".
inline std::string MethodName(const v1::JobSpec& spec) {
  const auto* field = v1::MethodSpec::descriptor()->FindFieldByNumber(
      spec.method().kind_case());
  return field == nullptr ? "" : std::string(field->name());
}

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_JOB_STATES_H_
