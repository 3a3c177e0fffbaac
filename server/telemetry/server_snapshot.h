#ifndef RANKFOLD_SERVER_TELEMETRY_SERVER_SNAPSHOT_H_
#define RANKFOLD_SERVER_TELEMETRY_SERVER_SNAPSHOT_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "prometheus/metric_family.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

struct JobSnapshot {
  v1::Job job;
  std::optional<v1::Ranks> ranks;
  std::optional<v1::Evaluation> evaluation;
  // When the latest progress came.
  std::optional<absl::Time> last_step;
};

struct DeviceSnapshot {
  int slots = 0;
  int busy_slots = 0;
  int64_t memory_bytes = 0;
  int64_t reserved_bytes = 0;
};

struct OwnerSnapshot {
  int running = 0;
  int pending = 0;
  // Of the jobs that have not ended.
  absl::Duration run_time;
  std::optional<int64_t> disk_bytes;
};

// The state of a server at one scrape.
struct ServerSnapshot {
  std::map<v1::Job::State, int64_t> jobs_by_state;
  // By "cpu", or a GPU's UUID.
  std::map<std::string, DeviceSnapshot> devices;
  std::optional<absl::Time> oldest_wait_start;
  int64_t free_disk_bytes = 0;
  bool disk_full = false;
  int watchers = 0;
  std::map<std::string, OwnerSnapshot> owners;
  // Each user's limits. 0 or infinite is none.
  int64_t max_disk_bytes = 0;
  int max_running = 0;
  int max_priority = 0;
  absl::Duration max_run_time = absl::InfiniteDuration();
  // Those that run, or ended a moment ago.
  std::vector<JobSnapshot> jobs;
};

// Series are built anew for each scrape, so none has to be removed. A figure
// that has not been measured has no series.
std::vector<prometheus::MetricFamily> ToMetrics(const ServerSnapshot& snapshot);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_TELEMETRY_SERVER_SNAPSHOT_H_
