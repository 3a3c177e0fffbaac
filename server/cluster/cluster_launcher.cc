#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/log.h"
#include "common/sha256.h"
#include "server/cluster/cluster.h"

namespace rankfold {
namespace {

using Jobs = std::map<std::string, ClusterJob>;

// A lost node never confirms that its worker has gone. If that one still runs,
// its token is void, and its next call ends it.
constexpr absl::Duration kRemovalTimeout = absl::Minutes(1);
// A dismissed worker exits by itself, which the cluster records as a success.
constexpr absl::Duration kGrace = absl::Seconds(2);

struct Entry {
  LaunchRequest launch;
  bool submitted = false;
  std::string waiting = "it is being handed to the cluster";
  // When the server stopped it, or the cluster was first seen to.
  std::optional<absl::Time> stopped;
  std::optional<WorkerExit> exit_status;
  // Whether the next attempt may start.
  bool gone = false;
};

class ClusterLauncher : public Launcher {
 public:
  ClusterLauncher(std::unique_ptr<Cluster> cluster, std::string prefix)
      : cluster_(std::move(cluster)),
        prefix_(std::move(prefix)),
        thread_(&ClusterLauncher::Run, this) {}

  ~ClusterLauncher() override {
    {
      const absl::MutexLock lock(mutex_);
      closing_ = due_ = true;
    }
    thread_.join();
  }

  absl::StatusOr<std::unique_ptr<Worker>> Launch(
      const LaunchRequest& launch) override {
    const std::string name = prefix_ + RandomHex(5);
    const absl::MutexLock lock(mutex_);
    entries_[name].launch = launch;
    due_ = true;
    return std::make_unique<Handle>(*this, name);
  }

 private:
  class Handle : public Worker {
   public:
    Handle(ClusterLauncher& all, std::string name)
        : all_(all), name_(std::move(name)) {}

    ~Handle() override {
      const absl::MutexLock lock(all_.mutex_);
      all_.entries_.erase(name_);
      all_.due_ = true;
    }

    std::optional<WorkerExit> PollExit() override {
      const absl::MutexLock lock(all_.mutex_);
      const Entry& entry = all_.entries_.at(name_);
      const bool given_up =
          entry.stopped && absl::Now() - *entry.stopped > kRemovalTimeout;
      if (!entry.gone && !given_up) return std::nullopt;
      return entry.exit_status.value_or(
          WorkerExit{"was removed from the cluster"});
    }

    void Stop() override {
      const absl::MutexLock lock(all_.mutex_);
      Entry& entry = all_.entries_.at(name_);
      if (!entry.stopped) entry.stopped = absl::Now();
      all_.due_ = true;
    }

    std::string Waiting() const override {
      const absl::MutexLock lock(all_.mutex_);
      return all_.entries_.at(name_).waiting;
    }

    std::string Name() const override { return name_; }

   private:
    ClusterLauncher& all_;
    const std::string name_;
  };

  void Run() {
    for (bool last = false; !last;) {
      {
        const absl::MutexLock lock(mutex_);
        mutex_.AwaitWithTimeout(absl::Condition(&due_), pause_);
        due_ = false;
        last = closing_;
      }
      Reconcile();
    }
  }

  void Reconcile() {
    const absl::StatusOr<Jobs> jobs = cluster_->List();
    pause_ = absl::Seconds(2);
    if (!jobs.ok()) return NoteOutage(jobs.status());
    problem_.clear();
    const Work work = Compare(*jobs);
    for (const std::string& name : work.removals) {
      if (const absl::Status removed = cluster_->Remove(name); !removed.ok()) {
        Log(Level::kError, removed.message(), {{"worker", name}});
      }
    }
    for (const auto& [name, launch] : work.submissions) {
      NoteSubmission(name, cluster_->Submit(name, launch));
    }
  }

  void NoteOutage(const absl::Status& status) {
    if (std::exchange(problem_, std::string(status.message())) !=
        status.message()) {
      Log(Level::kError, status.message());
    }
    const absl::MutexLock lock(mutex_);
    for (auto& [name, entry] : entries_) {
      entry.waiting = problem_;
      entry.gone |= entry.stopped && !entry.submitted;
    }
  }

  void NoteSubmission(const std::string& name, const absl::Status& status) {
    const absl::MutexLock lock(mutex_);
    const auto found = entries_.find(name);
    if (found == entries_.end()) return;
    Entry& entry = found->second;
    if (status.ok()) {
      entry.submitted = due_ = true;
    } else if (absl::IsInvalidArgument(status)) {
      entry.exit_status = {std::string(status.message()), WorkerExit::kRefused};
      entry.stopped = absl::Now();
      due_ = true;
    } else {
      entry.waiting = status.message();
    }
  }

  struct Work {
    std::vector<std::string> removals;
    std::map<std::string, LaunchRequest> submissions;
  };

  Work Compare(const Jobs& jobs) {
    const absl::MutexLock lock(mutex_);
    const absl::Time now = absl::Now();
    if (!first_list_) first_list_ = now;
    Work work;
    bool strays = false;
    for (const auto& [name, job] : jobs) {
      if (entries_.contains(name)) continue;
      if (job.removable) work.removals.push_back(name);
      strays |= job.live && now - *first_list_ < kRemovalTimeout;
    }
    if (entries_.empty() && work.removals.empty()) pause_ = absl::Minutes(1);
    for (auto& [name, entry] : entries_) {
      if (const auto job = jobs.find(name); job != jobs.end()) {
        if (Follow(job->second, entry)) work.removals.push_back(name);
      } else if (entry.submitted || entry.stopped) {
        entry.gone = true;
      }
      if (entry.stopped && !entry.gone) pause_ = absl::Milliseconds(500);
      if (entry.submitted || entry.stopped) continue;
      if (strays) {
        entry.waiting = "an earlier server's workers are being removed";
      } else {
        work.submissions[name] = entry.launch;
      }
    }
    return work;
  }

  // Returns whether the job is to be removed now.
  static bool Follow(const ClusterJob& job, Entry& entry) {
    if (entry.submitted) {
      entry.waiting =
          job.waiting.empty() ? "its workers are starting" : job.waiting;
    }
    if (job.exit_status && !entry.exit_status) {
      entry.exit_status = job.exit_status;
    }
    if (job.exit_status && !entry.stopped) entry.stopped = absl::Now();
    if (!entry.stopped) return false;
    entry.gone |= !job.live;
    const bool may_exit = !job.exit_status && job.waiting.empty() &&
                          absl::Now() - *entry.stopped < kGrace;
    return job.removable && !may_exit;
  }

  // These four belong to the thread.
  const std::unique_ptr<Cluster> cluster_;
  absl::Duration pause_ = absl::ZeroDuration();
  std::optional<absl::Time> first_list_;
  std::string problem_;

  const std::string prefix_;
  absl::Mutex mutex_;
  std::map<std::string, Entry> entries_;
  bool due_ = false;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Launcher> MakeClusterLauncher(std::unique_ptr<Cluster> cluster,
                                              std::string prefix) {
  return std::make_unique<ClusterLauncher>(std::move(cluster),
                                           std::move(prefix));
}

}  // namespace rankfold
