#ifndef RANKFOLD_SERVER_API_CONTINUATIONS_H_
#define RANKFOLD_SERVER_API_CONTINUATIONS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "rankfold/v1/training_service.pb.h"
#include "server/api/job_planner.h"
#include "server/scheduler/scheduler.h"

namespace rankfold {

// Carries stored jobs on: see ResumeJob and ExtendJob. Thread-safe.
class Continuations {
 public:
  // The references must outlive this.
  Continuations(const StateDirectory& state, JobPlanner& planner,
                Scheduler& scheduler, DiskQuotas& quotas)
      : state_(state),
        planner_(planner),
        scheduler_(scheduler),
        quotas_(quotas) {}

  absl::StatusOr<v1::Job> Resume(const Caller& caller,
                                 const v1::ResumeJobRequest& request);
  // The request has the new job's id.
  absl::StatusOr<v1::Job> Extend(const Caller& caller,
                                 const v1::ExtendJobRequest& request);

 private:
  // Keeps what the job's worker will read, until the job needs it again.
  absl::StatusOr<std::vector<Lease>> HoldInputs(const JobRecord& record);

  const StateDirectory& state_;
  JobPlanner& planner_;
  Scheduler& scheduler_;
  DiskQuotas& quotas_;
};

// Whether the checkpoints that the spec keeps will fit the disk and the quota.
absl::Status CheckRoomToKeep(DiskQuotas& quotas, const Caller& caller,
                             const v1::Plan& plan);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_CONTINUATIONS_H_
