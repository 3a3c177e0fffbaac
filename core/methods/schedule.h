#ifndef RANKFOLD_CORE_METHODS_SCHEDULE_H_
#define RANKFOLD_CORE_METHODS_SCHEDULE_H_

#include <cstdint>
#include <functional>

#include "core/layers/parameters.h"
#include "core/methods/host_state.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

using EventSink = std::function<void(v1::Event)>;

// Acts between steps, where shapes may change and tensors may be read back: to
// cut ranks, to fold an adapter, or to grow a model.
class Schedule {
 public:
  virtual ~Schedule() = default;

  // Whether BetweenSteps will read tensors back, and so wait for the device.
  virtual bool ActsAfter(int64_t steps_taken) const { return false; }

  // Runs before the first step and after each one. Returns whether it replaced
  // any tensor that a step uses.
  virtual bool BetweenSteps(int64_t steps_taken, const EventSink& emit) {
    return false;
  }

  // With the parameters, these two are all that it needs to go on after
  // BetweenSteps. Restoring the second gives the first its shapes.
  virtual NamedTensors State() const { return {}; }
  virtual void SerializeState(HostState& state) {}

  // Sets its own figures, for which it may wait.
  virtual void Describe(v1::Progress& progress) const {}
  // Whether it has reached what it aims at, such as a size.
  virtual bool TargetMet() const { return true; }
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_SCHEDULE_H_
