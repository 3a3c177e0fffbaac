#ifndef RANKFOLD_CORE_LAYERS_TENSOR_TRAINS_H_
#define RANKFOLD_CORE_LAYERS_TENSOR_TRAINS_H_

#include <ATen/core/Tensor.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/layers/layers.h"
#include "core/layers/parameters.h"
#include "core/schema/model_size.h"
#include "kernels/kernels.h"

namespace rankfold {

// All of a model's TT and TTM layers: their cores, and the gates on their
// bonds.
//
// The gates are one matrix with a row for each bond, in layer order, so that
// penalties and pruning are a few tensor operations for the whole model. A row
// is as wide as the largest rank; entries past its own rank are dead.
class TensorTrains {
 public:
  struct Train {
    v1::LayerPlan plan;
    std::vector<Parameter*> cores;
    // The gate row of its first bond.
    int64_t first_bond;
    // The two halves' products, between Merge and Release.
    at::Tensor left, right;
  };

  // Takes the layers that are not dense. `sigma`, if positive, overrides the
  // deviation of the matrices' initial entries.
  TensorTrains(const std::vector<v1::LayerPlan>& layers, Parameters& parameters,
               const Kernels& kernels, double sigma = 0);

  // The layers work between Merge and Release.
  std::unique_ptr<Linear> MakeLinear(const std::string& name);
  std::unique_ptr<Embedding> MakeEmbedding(const std::string& name);

  // Multiplies every layer's gated cores into two halves, in one operation.
  void Merge();
  void Release();
  // Merges once for any number of backward passes. They end at the halves, and
  // the sum of their gradients then goes on to the cores.
  void WhileMerged(absl::FunctionRef<void()> passes);

  // Slices dead ranks out of cores, gates and optimizer state, and packs the
  // parameters again. No output changes. Returns whether there were any.
  bool Compact();
  // Cuts each bond down to its first gates, as for state that was saved later.
  void ShrinkTo(const std::vector<int64_t>& ranks);

  // The ranks of the stored cores, which are the live ones after Compact.
  LayerRanks Ranks() const;

  // Each core times its gates, by name.
  std::map<std::string, at::Tensor> GatedCores() const;

  const Kernels& kernels() const { return kernels_; }
  const std::vector<Train>& trains() const { return trains_; }
  // Detached, for changing in place.
  at::Tensor gates() const { return gates_->value.detach(); }
  // Which gates are alive. A cleared flag must never be set again.
  const at::Tensor& live() const { return live_; }

 private:
  const Train& Find(const std::string& name) const;

  Parameters& parameters_;
  const Kernels& kernels_;
  std::vector<Train> trains_;
  Parameter* gates_;
  at::Tensor live_;
  at::Tensor merge_cache_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_LAYERS_TENSOR_TRAINS_H_
