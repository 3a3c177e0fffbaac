#ifndef RANKFOLD_CORE_TRAIN_HOST_H_
#define RANKFOLD_CORE_TRAIN_HOST_H_

#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

// A kind of work. One step, or one batch of an evaluation, takes about as long
// as the last. The others may take any time.
enum class Activity : uint8_t {
  kLoading,
  kStep,
  kEvaluation,
  kFactorising,
  kSaving
};

// What training needs of the process around it. Called on the training thread.
class Host {
 public:
  using Append = absl::FunctionRef<absl::Status(std::string_view)>;
  using Writer = absl::FunctionRef<absl::Status(Append)>;

  virtual ~Host() = default;

  // Should not block.
  virtual void Emit(v1::Event event) = 0;

  // The previous piece of work is done, and another begins.
  virtual void Enter(Activity activity) = 0;

  // Whether to save a checkpoint and stop.
  virtual bool WantsStop() const = 0;

  // After OK, what `write` appended survives a crash, as do all earlier events.
  virtual absl::Status SaveCheckpoint(int64_t step, Writer write) = 0;
};

// Passes every call on, for a subclass to change some.
class ForwardingHost : public Host {
 public:
  explicit ForwardingHost(Host& host) : host_(host) {}

  void Emit(v1::Event event) override { host_.Emit(std::move(event)); }
  void Enter(Activity activity) override { host_.Enter(activity); }
  bool WantsStop() const override { return host_.WantsStop(); }
  absl::Status SaveCheckpoint(int64_t step, Writer write) override {
    return host_.SaveCheckpoint(step, write);
  }

 private:
  Host& host_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_HOST_H_
