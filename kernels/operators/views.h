#ifndef RANKFOLD_KERNELS_OPERATORS_VIEWS_H_
#define RANKFOLD_KERNELS_OPERATORS_VIEWS_H_

#include <ATen/core/Tensor.h>

#include <span>

#include "kernels/operators/devices.h"
#include "kernels/operators/schemas.h"

// Checked views of tensors. The passes trust their sizes, so these throw
// c10::Error on anything that would take a pass out of bounds.

namespace rankfold::fused {

// Contiguous FP32, with the first axis as rows. A vector is one row.
Matrix View(const at::Tensor& tensor);
Matrix View(const at::Tensor& tensor, int64_t rows, int64_t columns);

// `count` values, each from 0 up to `limit`. Values are checked only on the
// CPU, because a step must read nothing back from a GPU.
std::span<const int64_t> Indices(const at::Tensor& tensor, int64_t count,
                                 int64_t limit);

NormWeights NormOf(const at::Tensor& weight, const at::Tensor& bias,
                   int64_t width, double epsilon);
TokenDropout DropoutOf(const at::Tensor& seeds, int64_t tokens,
                       double probability, int64_t site);
RowLayout LayoutOf(const at::Tensor& offsets, int64_t tokens, bool first_only);

// `thin` has the two inputs side by side, and `weights` the gate, up and down.
template <typename T>
Gated<T> GatedViews(const at::Tensor& thin, at::TensorList weights) {
  const int64_t first = weights.at(0).size(0);
  const int64_t second = weights.at(1).size(0);
  const int64_t hidden = weights.at(2).size(0);
  const Matrix both = View(thin, thin.size(0), first + second);
  return {both.Columns(0, first), both.Columns(first, second),
          View(weights[0], first, hidden), View(weights[1], second, hidden),
          View(weights[2])};
}

inline at::Tensor EmptyLike(const at::Tensor& tensor) {
  return tensor.new_empty(tensor.sizes());
}
inline at::Tensor ZerosLike(const at::Tensor& tensor) {
  return tensor.new_zeros(tensor.sizes());
}

// Makes `forward` and `backward` an operator's kernels, on every device.
struct Registration {
  Registration(const char* name, Operator* forward, Operator* backward);
};

// For a class that is constructed from an operator's arguments. Its RunBackward
// gets the tensors that follow the first kInputs.
template <typename Layer>
Registration Register(const char* name) {
  return Registration(
      name,
      [](at::TensorList t, at::IntArrayRef i, at::ArrayRef<double> r) {
        return Layer(t, i, r).Run();
      },
      [](at::TensorList t, at::IntArrayRef i, at::ArrayRef<double> r) {
        return Layer(t, i, r).RunBackward(t.slice(Layer::kInputs));
      });
}

// For such a class whose Output needs only the last tensor that Run saved.
template <typename Layer>
Registration RegisterAgain(const char* name) {
  return Registration(
      name,
      [](at::TensorList t, at::IntArrayRef i, at::ArrayRef<double> r) {
        return Tensors{Layer(t, i, r).Output(t.back())};
      },
      nullptr);
}

}  // namespace rankfold::fused

#endif  // RANKFOLD_KERNELS_OPERATORS_VIEWS_H_
