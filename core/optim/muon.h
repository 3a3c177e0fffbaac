#ifndef RANKFOLD_CORE_OPTIM_MUON_H_
#define RANKFOLD_CORE_OPTIM_MUON_H_

#include <ATen/core/Tensor.h>

#include <vector>

#include "core/layers/parameters.h"
#include "core/optim/entry_rule.h"

namespace rankfold {

// Sets the singular values of each matrix in a batch near 1. None may have more
// rows than columns. Rows and columns of zeros stay so, and change nothing.
at::Tensor Orthogonalise(const at::Tensor& matrices);

// For each matrix in such a batch: its largest singular value, or a little
// more.
at::Tensor SpectralNorms(const at::Tensor& matrices);

// Muon, for the parameters of one role. docs/methods.md gives the rule.
class Muon {
 public:
  // `parameters` must outlive this.
  Muon(Role role, const Parameters& parameters);

  // Turns the group's gradients into the direction in which the weights fall,
  // for a learning rate of 1. It is flat, and may share the gradients' memory.
  at::Tensor Direction(const at::Tensor& gradient_scale, double weight_decay,
                       const Penalties& penalties) const;

 private:
  // Each member's part of `flat`, with no more rows than columns.
  std::vector<at::Tensor> MatricesIn(const at::Tensor& flat) const;
  // For each member: the spectral norm of its step.
  at::Tensor StepSizes(const at::Tensor& values) const;

  Role role_;
  const Parameters& parameters_;
  std::vector<const Parameter*> members_;
  // For each member: the size of a step of its layer's whole matrix.
  at::Tensor gains_;
  // 1 for each two members that belong to one layer.
  at::Tensor same_layer_;
  std::vector<int64_t> factors_in_layer_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_OPTIM_MUON_H_
