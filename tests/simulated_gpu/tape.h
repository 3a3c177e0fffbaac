#ifndef RANKFOLD_TESTS_SIMULATED_GPU_TAPE_H_
#define RANKFOLD_TESTS_SIMULATED_GPU_TAPE_H_

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "kernels/graph/accelerator.h"

namespace rankfold {

// What a CUDA Graph is to a GPU, for the CPU: the operators beneath autograd,
// with their arguments and addresses frozen. Host code never runs again.
class Tape : public Graph {
 public:
  // Runs `work`, then undoes its writes to tensors that it did not allocate.
  // Throws CaptureFailed for an operator that reads back from a device.
  explicit Tape(const std::function<void()>& work);

  void Replay() override;

  // A line for each operator, with its shapes, strides, types and scalars, and
  // the address of each tensor that the work did not allocate. A step can be
  // replayed only if these are the same every time.
  const std::vector<std::string>& lines() const { return lines_; }

  // The names of the operators that a GPU would launch something for.
  const std::vector<std::string>& launches() const { return launches_; }

  int64_t allocated_bytes() const { return allocated_bytes_; }

  // For the dispatcher.
  void Record(const c10::OperatorHandle& op, c10::Stack& stack);

 private:
  struct Call {
    c10::OperatorHandle op;
    c10::Stack arguments;
    std::vector<at::Tensor> results;
  };

  bool Allocated(const at::Tensor& tensor) const;
  std::string Describe(const c10::IValue& argument) const;

  std::vector<Call> calls_;
  std::vector<std::string> lines_, launches_;
  std::unordered_set<const c10::StorageImpl*> allocated_;
  int64_t allocated_bytes_ = 0;
  // Each tensor that was written to, and what it held before.
  std::vector<std::pair<at::Tensor, at::Tensor>> overwritten_;
};

}  // namespace rankfold

#endif  // RANKFOLD_TESTS_SIMULATED_GPU_TAPE_H_
