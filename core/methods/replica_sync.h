#ifndef RANKFOLD_CORE_METHODS_REPLICA_SYNC_H_
#define RANKFOLD_CORE_METHODS_REPLICA_SYNC_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "kernels/graph/replicas.h"

namespace rankfold {

// What a method's data-parallel replicas exchange. Unused if there is only one.
class ReplicaSync {
 public:
  virtual ~ReplicaSync() = default;

  // Called before the first step.
  virtual void JoinReplicas(Replicas& replicas) = 0;

  // Follows Differentiate, and makes its results those of the whole batch.
  // `targets` is how many this replica had.
  virtual void AllReduce(const at::Tensor& loss, const at::Tensor& targets) = 0;

  // Comes before the method acts between two steps.
  virtual void SyncReplicas() {}

  // Whether one replica's state stands for all of them, as a checkpoint needs.
  virtual bool ReplicasAgreeAfter(int64_t steps_taken) const { return true; }
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_REPLICA_SYNC_H_
