#ifndef RANKFOLD_TESTS_SUPPORT_RECORDING_HOST_H_
#define RANKFOLD_TESTS_SUPPORT_RECORDING_HOST_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "core/methods/method.h"
#include "core/train/host.h"

namespace rankfold {

// Passes events on, and keeps checkpoints in memory.
class RecordingHost : public Host {
 public:
  explicit RecordingHost(EventSink emit = [](const v1::Event&) {})
      : emit_(std::move(emit)) {}

  void Emit(v1::Event event) override { emit_(std::move(event)); }
  void Enter(Activity activity) override { ++activities[activity]; }
  bool WantsStop() const override { return --steps_left == 0; }

  absl::Status SaveCheckpoint(int64_t step, Writer write) override {
    return write([&](std::string_view bytes) {
      checkpoints[step] += bytes;
      return absl::OkStatus();
    });
  }

  // If positive, the job is stopped after this many steps.
  mutable int64_t steps_left = 0;
  std::map<int64_t, std::string> checkpoints;
  std::map<Activity, int> activities;

 private:
  EventSink emit_;
};

}  // namespace rankfold

#endif  // RANKFOLD_TESTS_SUPPORT_RECORDING_HOST_H_
