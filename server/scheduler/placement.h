#ifndef RANKFOLD_SERVER_SCHEDULER_PLACEMENT_H_
#define RANKFOLD_SERVER_SCHEDULER_PLACEMENT_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "rankfold/v1/job.pb.h"

namespace rankfold {

// The scheduling policy, as a function of plain data.

// A pending job.
struct ResourceRequest {
  bool gpu = false;
  int priority = 0;
  // The smallest device that it can run on.
  int64_t least_bytes = 0;
  // What it reserves, or the whole device if that is less.
  int64_t wanted_bytes = 0;
  // It starts on that many at once, or on none.
  size_t devices = 1;
  std::string owner;
  // It may pre-empt other owners' jobs whose shared priority is below this.
  int preempts_below = 0;
};

// A job that has a worker.
struct Allocation {
  std::string job_id;
  int priority = 0;
  int64_t bytes = 0;
  // Its worker is stopping already.
  bool stopping = false;
  std::string owner;
  int shared_priority = 0;
};

struct DeviceState {
  bool gpu = false;
  int64_t bytes = 0;
  int slots = 0;
  // Free slots whose worker is ready.
  int idle_workers = 0;
  // In the order in which they started.
  std::vector<Allocation> allocations;
  // Why no worker starts here, or "".
  std::string problem;
  // What other programs hold, which `bytes` leaves out.
  int64_t foreign_bytes = 0;
};

struct Decision {
  // Where the job starts now, if it does.
  std::vector<size_t> devices;
  // Otherwise, why not. The position is not set.
  v1::Waiting waiting;
  // The jobs to pre-empt for it.
  std::vector<std::string> victims;
};

// One decision for each of `queue`, which is in order of precedence. A job that
// has to wait blocks the devices that it needs for all later jobs, so that a
// stream of small ones cannot starve it.
std::vector<Decision> Place(std::span<const ResourceRequest> queue,
                            std::vector<DeviceState> devices);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SCHEDULER_PLACEMENT_H_
