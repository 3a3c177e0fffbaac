#ifndef RANKFOLD_SERVER_SCHEDULER_OWNER_LIMITS_H_
#define RANKFOLD_SERVER_SCHEDULER_OWNER_LIMITS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "server/store/schema.h"

namespace rankfold {

// What the operator allows each user. No limit applies to an admin's job.
struct OwnerLimits {
  // 0 is no limit.
  int max_running = 0;
  absl::Duration max_run_time = absl::InfiniteDuration();
  // Among an owner's own jobs, a higher one still counts.
  v1::SchedulingSpec::Priority max_priority =
      v1::SchedulingSpec::PRIORITY_NORMAL;
  // Whether a user's job may pre-empt those of other owners.
  bool preemption = false;
  // The jobs of an owner who has lost it wait, even an admin's.
  std::function<bool(const std::string&)> has_access = [](const std::string&) {
    return true;
  };
};

inline bool IsUsersJob(const JobRecord& record) {
  return !record.by_admin() && !record.job().owner().empty();
}

// What counts against other owners' jobs.
int SharedPriority(const JobRecord& record, const OwnerLimits& limits);

struct OwnerActivity {
  int running = 0;
  // Rises with the time at which the owner's latest attempt began.
  int64_t last_start = 0;
};

// Within a shared priority, owners take turns: first the one with the fewest
// running jobs, and then the one who has waited longest. Each owner's own jobs
// keep their order.
void OrderFairly(std::vector<const JobRecord*>& pending,
                 std::map<std::string, OwnerActivity> owners,
                 const OwnerLimits& limits);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SCHEDULER_OWNER_LIMITS_H_
