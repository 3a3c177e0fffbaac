#include "server/api/transfers.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/errors.h"

namespace rankfold {

Transfers::~Transfers() {
  stop_.Notify();
  watchdog_.join();
}

absl::Status Transfers::Run(grpc::ServerContext& context,
                            const std::string& owner,
                            absl::FunctionRef<absl::Status(Progress)> work) {
  constexpr int kMostOfOwner = 32;
  std::list<Transfer>::iterator own;
  {
    const absl::MutexLock lock(mutex_);
    if (std::ranges::count(open_, owner, &Transfer::owner) >= kMostOfOwner) {
      return Error(
          absl::StatusCode::kResourceExhausted, kRateLimited,
          absl::StrCat(
              "the server takes ", kMostOfOwner,
              " uploads and downloads at once from each caller; start fewer"));
    }
    own = open_.insert(open_.end(), {&context, owner, absl::Now()});
  }
  absl::Status status = work([&] {
    const absl::MutexLock lock(mutex_);
    own->last_progress = absl::Now();
  });
  const absl::MutexLock lock(mutex_);
  open_.erase(own);
  return status;
}

void Transfers::CancelStalled() {
  while (!stop_.WaitForNotificationWithTimeout(absl::Milliseconds(500))) {
    const absl::MutexLock lock(mutex_);
    for (Transfer& transfer : open_) {
      if (absl::Now() - transfer.last_progress <= timeout_) continue;
      transfer.context->TryCancel();
      transfer.last_progress = absl::InfiniteFuture();
    }
  }
}

}  // namespace rankfold
