#include "server/api/watchers.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/errors.h"
#include "common/grpc_status.h"
#include "common/status.h"
#include "grpcpp/server_context.h"
#include "server/scheduler/scheduler.h"

namespace rankfold {
namespace {

constexpr absl::Duration kHeartbeat = absl::Seconds(5);
// How soon a watcher hears that its job waits for another reason.
constexpr absl::Duration kTick = absl::Milliseconds(500);

}  // namespace

// What other threads tell the feeding one of a stream.
struct WatchSignals {
  bool changed = false;
  bool deleted = false;
  bool written = false;
  bool broken = false;
  bool closed = false;
  bool done = false;
};

// Its reactions only set signals, so all else belongs to the feeding thread.
class Watchers::Watch : public Reactor {
 public:
  Watch(Watchers& all, const v1::WatchJobRequest& request,
        grpc::CallbackServerContext& context,
        std::function<absl::Status()> allowed)
      : job_id(request.job_id()),
        after(request.after_sequence()),
        past_only(request.past_only()),
        allowed(std::move(allowed)),
        all_(all),
        context_(context) {}

  void OnWriteDone(bool ok) override {
    Signal(ok ? &WatchSignals::written : &WatchSignals::broken);
  }
  void OnCancel() override { Signal(&WatchSignals::broken); }
  void OnDone() override { Signal(&WatchSignals::done); }

  // Needs the lock.
  void SignalLocked(bool WatchSignals::* what) {
    signals.*what = true;
    all_.due_.insert(this);
  }

  // Needs the lock.
  void ConsumeSignals() {
    unread |= std::exchange(signals.changed, false);
    writing &= !std::exchange(signals.written, false);
    known = signals;
  }

  void Send(const v1::WatchJobResponse& next) {
    response_ = next;
    writing = true;
    heartbeat = absl::Now() + kHeartbeat;
    StartWrite(&response_);
  }

  void End(const absl::Status& status) {
    ended = true;
    // The status would wait behind a write that may never end.
    if (writing) context_.TryCancel();
    Finish(ToGrpc(status));
  }

  const std::string job_id;
  int64_t after;
  const bool past_only;
  std::function<absl::Status()> allowed;
  WatchSignals signals;
  WatchSignals known;
  std::shared_ptr<const Part> part;
  bool unread = true;
  bool writing = false;
  bool ended = false;
  // As last sent.
  std::string waiting;
  absl::Time heartbeat = absl::Now() + kHeartbeat;
  absl::Time recheck = heartbeat;

 private:
  void Signal(bool WatchSignals::* what) {
    const absl::MutexLock lock(all_.mutex_);
    SignalLocked(what);
  }

  Watchers& all_;
  grpc::CallbackServerContext& context_;
  v1::WatchJobResponse response_;
};

Watchers::Watchers(JobStore& jobs, const PendingReasons& pending_reasons,
                   int limit)
    : jobs_(jobs),
      pending_reasons_(pending_reasons),
      limit_(limit),
      thread_(&Watchers::Run, this) {
  jobs_.SetObserver([this](const std::string& job_id, bool deleted) {
    OnChange(job_id, deleted);
  });
}

Watchers::~Watchers() {
  jobs_.SetObserver(nullptr);
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }
  thread_.join();
}

absl::StatusOr<Watchers::Reactor*> Watchers::Add(
    const v1::WatchJobRequest& request, grpc::CallbackServerContext& context,
    std::function<absl::Status()> allowed) {
  ASSIGN_OR_RETURN(const int64_t last, jobs_.LastSequence(request.job_id()));
  if (last == 0) return JobNotFound(request.job_id());
  if (request.after_sequence() < 0 || request.after_sequence() > last) {
    return FieldError("after_sequence", absl::StrCat("choose from 0 to ", last),
                      "INVALID_REQUEST");
  }
  const absl::MutexLock lock(mutex_);
  if (closed_) return ShuttingDown();
  if (std::ssize(watches_) >= limit_) {
    return Error(absl::StatusCode::kResourceExhausted, kTooManyWatchers,
                 absl::StrCat("the server has ", limit_,
                              " watchers, which is its --max-watchers; close "
                              "some, or poll with `rankfold get`"));
  }
  Watch* watch = watches_
                     .emplace(request.job_id(),
                              std::make_unique<Watch>(*this, request, context,
                                                      std::move(allowed)))
                     ->second.get();
  watch->SignalLocked(&WatchSignals::changed);
  return watch;
}

void Watchers::Close() {
  const absl::MutexLock lock(mutex_);
  closed_ = true;
  for (const auto& [job_id, watch] : watches_) {
    watch->SignalLocked(&WatchSignals::closed);
  }
}

int Watchers::count() const {
  const absl::MutexLock lock(mutex_);
  return static_cast<int>(watches_.size());
}

void Watchers::OnChange(const std::string& job_id, bool deleted) {
  const absl::MutexLock lock(mutex_);
  for (auto [at, end] = watches_.equal_range(job_id); at != end; ++at) {
    at->second->SignalLocked(deleted ? &WatchSignals::deleted
                                     : &WatchSignals::changed);
  }
}

void Watchers::Run() {
  absl::Time tick = absl::Now();
  while (true) {
    std::vector<Watch*> round;
    {
      const absl::MutexLock lock(mutex_);
      mutex_.AwaitWithTimeout(absl::Condition(this, &Watchers::HasWork), kTick);
      if (stopping_) return;
      if (absl::AbsDuration(absl::Now() - tick) >= kTick) {
        tick = absl::Now();
        for (const auto& [job_id, watch] : watches_) due_.insert(watch.get());
      }
      for (Watch* watch : std::exchange(due_, {})) {
        watch->ConsumeSignals();
        if (!watch->known.done) {
          round.push_back(watch);
          continue;
        }
        const auto [first, last] = watches_.equal_range(watch->job_id);
        watches_.erase(std::find_if(first, last, [&](const auto& entry) {
          return entry.second.get() == watch;
        }));
      }
    }
    Parts parts;
    for (Watch* watch : round) Serve(*watch, parts);
  }
}

void Watchers::Serve(Watch& watch, Parts& parts) {
  if (watch.ended) return;
  if (watch.known.broken) {
    return watch.End(absl::CancelledError("the watcher left"));
  }

  const absl::Time now = absl::Now();
  if (now >= watch.recheck) {
    watch.recheck = now + kHeartbeat;
    if (const absl::Status status = watch.allowed(); !status.ok()) {
      return watch.End(status);
    }
  }
  if (watch.writing) return;
  if (watch.known.deleted) return watch.End(JobNotFound(watch.job_id));
  v1::WatchJobResponse response;
  while (watch.part != nullptr || std::exchange(watch.unread, false)) {
    if (watch.part == nullptr) {
      std::shared_ptr<const Part>& shared = parts[{watch.job_id, watch.after}];
      if (shared == nullptr) {
        shared =
            std::make_shared<Part>(jobs_.ReadLog(watch.job_id, watch.after));
      }
      watch.part = shared;
    }
    const Part& part = *watch.part;
    if (!part.ok()) return watch.End(part.status());
    if (!part->events.empty() && watch.after < part->events.back().sequence()) {
      *response.mutable_event() =
          part->events[++watch.after - part->events.front().sequence()];
      return watch.Send(response);
    }
    if (part->ended || (watch.past_only && !part->more)) {
      return watch.End(absl::OkStatus());
    }
    watch.unread |= part->more;
    // Another reading of the same place may find more.
    if (part->more && part->events.empty()) {
      parts.erase({watch.job_id, watch.after});
    }
    watch.part = nullptr;
  }
  if (watch.known.closed) return watch.End(ShuttingDown());
  const std::optional<v1::Waiting> waiting =
      pending_reasons_.Find(watch.job_id);
  const std::string text = waiting ? waiting->SerializeAsString() : "";
  const bool is_news = std::exchange(watch.waiting, text) != text && waiting;
  if (waiting) *response.mutable_waiting() = *waiting;
  if (is_news || now >= watch.heartbeat) watch.Send(response);
}

}  // namespace rankfold
