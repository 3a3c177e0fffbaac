#ifndef RANKFOLD_CORE_METHODS_COMERA_RANK_CONTROL_H_
#define RANKFOLD_CORE_METHODS_COMERA_RANK_CONTROL_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "core/layers/tensor_trains.h"

namespace rankfold {

// A gate dies when it falls to this value.
inline constexpr double kGateThreshold = 0.01;

// Measures a model's size from its gates, and decides which gates die. Sizes
// are FP64 scalars that count core entries.
class RankControl {
 public:
  // `trains` must outlive this.
  RankControl(const TensorTrains& trains, int min_rank);

  // S: the entries that compaction would leave.
  at::Tensor Size() const;
  // The same sum with each rank replaced by the sum of its live gates.
  at::Tensor RelaxedSize() const;
  // The gradient of RelaxedSize, shaped like the gates. It is 0 for dead gates,
  // and for the largest of each bond, which keep its least rank.
  at::Tensor Pull() const;

  // Whether there is a kernel for Penalise. Prune then has one too.
  bool HasKernels() const;
  // The weights of the paper's rule, in one launch.
  void Penalise(const fused::GatePenalties& penalties) const;

  // Kills the gates that have reached the threshold, but stops once the size is
  // down to `floor`. Reads nothing back.
  void Prune(const at::Tensor& floor);

  // Kills gates until the size is at most `size`, or every bond is at its least
  // rank. Those with the lowest `scores` for each entry saved go first, or
  // without scores the smallest. For use between steps.
  void ForceDownTo(int64_t size, const at::Tensor& scores = {});

  // The same for the sum of the layers' middle ranks, each times its entry in
  // `costs`.
  using Costs = std::map<std::string, int64_t>;
  void ForceCostDownTo(int64_t cost, const Costs& costs,
                       const at::Tensor& scores = {});

 private:
  fused::GateMatrix AsMatrix() const;
  at::Tensor KernelScratch() const;
  at::Tensor Counts() const;
  at::Tensor Sums() const;
  // Both take one number for each bond.
  at::Tensor SizeAt(const at::Tensor& ranks) const;
  at::Tensor SlopeAt(const at::Tensor& ranks) const;
  // The live gates, but for those of each bond that have the highest `merit`.
  at::Tensor Prunable(const at::Tensor& merit) const;
  at::Tensor CostOfEachBond(const Costs& costs) const;
  // `slope` is what a unit of each bond's rank adds to `measure`.
  void KillLeast(int64_t limit, absl::FunctionRef<at::Tensor()> measure,
                 absl::FunctionRef<at::Tensor()> slope,
                 const at::Tensor& scores);
  void Kill(const at::Tensor& dying);

  const TensorTrains& trains_;
  int min_rank_;
  // For each bond: the modes of the cores on its two sides, its neighbours, its
  // layer and its least rank. A neighbour past the last bond has rank 1.
  at::Tensor modes_before_, modes_after_, previous_, next_, layer_, least_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_COMERA_RANK_CONTROL_H_
