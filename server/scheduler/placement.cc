#include "server/scheduler/placement.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace rankfold {
namespace {

using v1::Waiting;

Decision Wait(Waiting::Cause cause, std::string message) {
  Decision decision;
  decision.waiting.set_cause(cause);
  decision.waiting.set_message(std::move(message));
  return decision;
}

int64_t Reservation(const ResourceRequest& job, const DeviceState& device) {
  return std::min(job.wanted_bytes, device.bytes);
}

int64_t FreeBytes(const DeviceState& device) {
  int64_t free = device.bytes;
  for (const Allocation& allocation : device.allocations) {
    free -= allocation.bytes;
  }
  return free;
}

bool Fits(const ResourceRequest& job, const DeviceState& device) {
  return std::ssize(device.allocations) < device.slots &&
         Reservation(job, device) <= FreeBytes(device);
}

// The jobs that have yet to be told to leave, so that `job` fits. Nothing if it
// would not fit even then.
std::optional<std::vector<std::string>> Victims(const ResourceRequest& job,
                                                DeviceState device) {
  std::erase_if(device.allocations,
                [](const Allocation& one) { return one.stopping; });
  std::ranges::stable_sort(device.allocations, std::greater(),
                           &Allocation::priority);
  const auto yields = [&](const Allocation& one) {
    // One without an id has only just been placed.
    return !one.job_id.empty() &&
           (one.owner == job.owner ? one.priority < job.priority
                                   : one.shared_priority < job.preempts_below);
  };
  std::vector<Allocation> lower = device.allocations;
  std::erase_if(lower, std::not_fn(yields));
  std::erase_if(device.allocations, yields);
  if (!Fits(job, device)) return std::nullopt;
  // The highest and oldest are the first to be spared.
  std::vector<std::string> victims;
  for (const Allocation& allocation : lower) {
    device.allocations.push_back(allocation);
    if (Fits(job, device)) continue;
    device.allocations.pop_back();
    victims.push_back(allocation.job_id);
  }
  return victims;
}

class Placer {
 public:
  explicit Placer(std::vector<DeviceState> devices)
      : devices_(std::move(devices)), blocked_(devices_.size()) {}

  Decision Decide(const ResourceRequest& job) {
    std::vector<size_t> open;
    std::string problem =
        job.gpu ? "the server no longer has a GPU that this job fits"
                : "the server no longer has the memory for this job";
    Waiting::Cause cause = Waiting::CAUSE_DEVICE;
    size_t working = 0;
    for (size_t i = 0; i < devices_.size(); ++i) {
      const DeviceState& device = devices_[i];
      if (device.gpu != job.gpu ||
          device.bytes + device.foreign_bytes < job.least_bytes) {
        continue;
      }
      if (!device.problem.empty()) {
        if (cause == Waiting::CAUSE_DEVICE) problem = device.problem;
        continue;
      }
      // That may last, so the job does not hold up others.
      if (device.bytes < job.least_bytes) {
        cause = Waiting::CAUSE_MEMORY;
        problem = absl::StrCat("it needs ", FormatBytes(job.least_bytes),
                               " of a GPU's memory, and other programs leave ",
                               FormatBytes(device.bytes));
        continue;
      }
      ++working;
      if (!blocked_[i]) open.push_back(i);
    }
    if (working < job.devices) return Wait(cause, problem);
    if (open.size() < job.devices) {
      for (const size_t i : open) blocked_[i] = true;
      return Wait(Waiting::CAUSE_QUEUE, "jobs that are ahead of it wait too");
    }
    // The emptiest comes first. Since that is the one to be blocked, the free
    // memory on offer to a waiting job only grows.
    std::ranges::stable_sort(open, std::greater(), [&](size_t i) {
      return std::pair(FreeBytes(devices_[i]),
                       -std::ssize(devices_[i].allocations));
    });
    if (std::optional<Decision> start = Start(job, open)) {
      return *std::move(start);
    }
    if (std::optional<Decision> soon = PlanPreemption(job, open)) {
      return *std::move(soon);
    }
    open.resize(job.devices);
    for (const size_t i : open) blocked_[i] = true;
    const DeviceState& device = devices_[open.back()];
    if (Reservation(job, device) <= FreeBytes(device)) {
      return Wait(Waiting::CAUSE_SLOT, "every slot is in use");
    }
    return Wait(
        Waiting::CAUSE_MEMORY,
        absl::StrCat("it needs ", FormatBytes(Reservation(job, device)),
                     " of memory, and running jobs leave ",
                     FormatBytes(std::max<int64_t>(FreeBytes(device), 0))));
  }

 private:
  std::optional<Decision> Start(const ResourceRequest& job,
                                const std::vector<size_t>& open) {
    std::vector<size_t> chosen;
    for (const bool idle : {true, false}) {
      for (const size_t i : open) {
        if (Fits(job, devices_[i]) && (devices_[i].idle_workers > 0) == idle) {
          chosen.push_back(i);
        }
      }
    }
    if (chosen.size() < job.devices) return std::nullopt;
    chosen.resize(job.devices);
    const bool ready = devices_[chosen.back()].idle_workers > 0;
    for (const size_t i : chosen) {
      DeviceState& device = devices_[i];
      device.allocations.push_back(
          {.priority = job.priority, .bytes = Reservation(job, device)});
      device.idle_workers = std::max(0, device.idle_workers - 1);
    }
    return ready ? Decision{.devices = chosen}
                 : Wait(Waiting::CAUSE_STARTING, "its worker is starting");
  }

  std::optional<Decision> PlanPreemption(const ResourceRequest& job,
                                         const std::vector<size_t>& open) {
    std::vector<std::pair<size_t, std::vector<std::string>>> options;
    for (const size_t i : open) {
      if (auto victims = Victims(job, devices_[i])) {
        options.emplace_back(i, *std::move(victims));
      }
    }
    if (options.size() < job.devices) return std::nullopt;
    std::ranges::stable_sort(
        options, {}, [](const auto& option) { return option.second.size(); });
    options.resize(job.devices);
    // A job with replicas is on several devices.
    std::set<std::string> victims;
    for (const auto& [i, own] : options) {
      blocked_[i] = true;
      victims.insert(own.begin(), own.end());
    }
    Decision soon = Wait(Waiting::CAUSE_PREEMPTION,
                         "other jobs are stopping, to make room for it");
    soon.victims.assign(victims.begin(), victims.end());
    return soon;
  }

  std::vector<DeviceState> devices_;
  std::vector<bool> blocked_;
};

}  // namespace

std::vector<Decision> Place(std::span<const ResourceRequest> queue,
                            std::vector<DeviceState> devices) {
  Placer placer(std::move(devices));
  std::vector<Decision> decisions;
  for (const ResourceRequest& job : queue) {
    decisions.push_back(placer.Decide(job));
  }
  return decisions;
}

}  // namespace rankfold
