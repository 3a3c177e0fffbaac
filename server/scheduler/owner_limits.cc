#include "server/scheduler/owner_limits.h"

#include <algorithm>
#include <tuple>

#include "server/scheduler/job_table.h"

namespace rankfold {

int SharedPriority(const JobRecord& record, const OwnerLimits& limits) {
  const v1::SchedulingSpec::Priority own = PriorityOf(record.job());
  return IsUsersJob(record) ? std::min(own, limits.max_priority) : own;
}

void OrderFairly(std::vector<const JobRecord*>& pending,
                 std::map<std::string, OwnerActivity> owners,
                 const OwnerLimits& limits) {
  std::map<const JobRecord*, std::tuple<int, int, int64_t>> places;
  for (const JobRecord* record : pending) {
    OwnerActivity& owner = owners[record->job().owner()];
    places[record] = {-SharedPriority(*record, limits), owner.running++,
                      owner.last_start};
  }
  std::ranges::stable_sort(
      pending, {}, [&](const JobRecord* record) { return places.at(record); });
}

}  // namespace rankfold
