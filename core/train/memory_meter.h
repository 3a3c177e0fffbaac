#ifndef RANKFOLD_CORE_TRAIN_MEMORY_METER_H_
#define RANKFOLD_CORE_TRAIN_MEMORY_METER_H_

#include <cstdint>
#include <optional>

#include "core/layers/parameters.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

// Counts LibTorch's CPU tensors, and stops malloc from returning memory after
// every step, since the page faults would cost up to half of the step.
// Call once, before any tensor exists.
void ConfigureProcessMemory();

// Gives the heap's free pages back, as after the model has shrunk.
void ReturnFreeMemory();

// Sets the bytes of the weights, the gradients and the optimizer's state.
v1::Memory HeldBy(const Parameters& parameters);

inline int64_t TotalHeld(const v1::Memory& memory) {
  return memory.weights_bytes() + memory.gradients_bytes() +
         memory.optimizer_bytes();
}

// Measures a job's memory in a process that runs only that job.
class MemoryMeter {
 public:
  // Construct this before anything is allocated for the job.
  MemoryMeter();

  // Activations are the peak since the previous call.
  v1::Memory Measure(const Parameters& parameters);

  // Nothing if /proc cannot be read. Call it before a large file is unmapped.
  std::optional<int64_t> Peak();

 private:
  std::optional<int64_t> idle_;
  int64_t peak_ = 0;
  // The most resident file pages since the high-water mark was reset.
  int64_t files_ = 0;
  int64_t held_before_ = 0;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_MEMORY_METER_H_
