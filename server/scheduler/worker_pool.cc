#include "server/scheduler/worker_pool.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/files.h"
#include "common/log.h"
#include "common/sha256.h"
#include "common/status.h"

namespace rankfold {

WorkerPool::WorkerPool(const std::vector<Capacity>& devices, Launcher& launcher,
                       ServerMetrics& metrics, const Clock& clock)
    : launcher_(launcher), metrics_(metrics), clock_(clock) {
  for (const Capacity& capacity : devices) {
    Device& device = devices_.emplace_back(Device{capacity});
    for (int i = 0; i < capacity.slots; ++i) slots_.push_back({&device});
  }
}

void WorkerPool::StartWorker(Slot& slot) {
  if (clock_.Now() < slot.next_launch) return;
  slot = {.device = slot.device, .token = RandomHex(16)};
  auto worker = launcher_.Launch({slot.token, slot.device->capacity.gpu_uuid});
  if (worker.ok()) {
    slot.worker = *std::move(worker);
  } else if (IsDiskFull(worker.status())) {
    // The server stays ready, or nobody could reach it to delete jobs.
    slot.next_launch = clock_.Now() + absl::Milliseconds(500);
  } else {
    NoteFailedStart(slot, worker.status().message());
  }
}

absl::Status WorkerPool::SubmitWorker(Slot& slot, LaunchRequest request) {
  slot.token = request.token = RandomHex(16);
  ASSIGN_OR_RETURN(slot.worker, launcher_.Launch(request));
  return absl::OkStatus();
}

void WorkerPool::Release(Slot& slot, const std::string& exit_status) {
  // A cluster's worker that never calls counts against its job.
  const bool connected = slot.connected || slot.attempt;
  const bool killed = slot.killed;
  slot = {slot.device};
  if (!connected) {
    NoteFailedStart(
        slot, killed ? "it never called the server" : "it " + exit_status);
  }
}

void WorkerPool::Kill(Slot& slot) {
  if (std::exchange(slot.killed, true)) return;
  slot.since_progress = absl::ZeroDuration();
  slot.worker->Stop();
}

void WorkerPool::NoteConnected(Slot& slot) {
  slot.connected = true;
  slot.device->failed_starts = 0;
  slot.device->problem.clear();
}

void WorkerPool::NoteFailedStart(Slot& slot, std::string_view cause) {
  constexpr int kFailuresOfABrokenDevice = 3;
  Device& device = *slot.device;
  const std::string& gpu = device.capacity.gpu_uuid;
  const std::string message = absl::StrCat(
      "a worker cannot start", gpu.empty() ? "" : " on ", gpu, ": ", cause);
  Log(Level::kError, message);
  metrics_.CountWorkerRestart(RestartReason::kFailedStart);
  slot.next_launch =
      clock_.Now() +
      absl::Milliseconds(100) * (1 << std::min(device.failed_starts, 7));
  if (++device.failed_starts >= kFailuresOfABrokenDevice) {
    device.problem = message;
  }
}

Slot* WorkerPool::ByToken(const std::string& token) {
  const auto slot = std::ranges::find(slots_, token, &Slot::token);
  return slot == slots_.end() || slot->worker == nullptr ? nullptr : &*slot;
}

Slot* WorkerPool::ByJob(const std::string& job_id) {
  const auto slot = std::ranges::find_if(slots_, [&](const Slot& one) {
    return one.attempt && one.attempt->job_id == job_id &&
           one.attempt->replica == 0;
  });
  return slot == slots_.end() ? nullptr : &*slot;
}

Slot* WorkerPool::LeaderOf(const Attempt& attempt) {
  Slot* slot = ByJob(attempt.job_id);
  return slot != nullptr && slot->attempt->number == attempt.number ? slot
                                                                    : nullptr;
}

bool WorkerPool::MeasureForeignMemory() {
  bool changed = false;
  for (Device& device : devices_) {
    if (!device.capacity.free_bytes) continue;
    const std::optional<int64_t> free = device.capacity.free_bytes();
    if (!free) continue;
    // Jobs may hold less than they have reserved, so while any runs, this is
    // only a lower bound.
    const int64_t reserved = ReservedBytes(device);
    const int64_t foreign = std::max(device.capacity.bytes - reserved - *free,
                                     reserved > 0 ? device.foreign_bytes : 0);
    changed |= std::exchange(device.foreign_bytes, foreign) != foreign;
  }
  return changed;
}

int64_t WorkerPool::ReservedBytes(const Device& device) const {
  int64_t bytes = 0;
  for (const Slot& slot : slots_) {
    if (slot.device == &device && slot.attempt) {
      bytes += slot.attempt->reserved_bytes;
    }
  }
  return bytes;
}

// Jobs go to a GPU by default, so a server that has any needs one that works.
bool WorkerPool::Ready() const {
  const auto works = [](const Device& device) {
    return device.problem.empty();
  };
  return works(devices_[0]) &&
         (devices_.size() == 1 ||
          std::any_of(devices_.begin() + 1, devices_.end(), works));
}

}  // namespace rankfold
