#include "kernels/operators/views.h"

#include <torch/library.h>

#include <algorithm>
#include <string>

namespace rankfold::fused {

Matrix View(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_contiguous() && tensor.dim() > 0,
              "a fused kernel needs a contiguous tensor");
  const bool vector = tensor.dim() == 1;
  int64_t columns = 1;
  for (const int64_t size : tensor.sizes().slice(vector ? 0 : 1)) {
    columns *= size;
  }
  return {tensor.data_ptr<float>(), vector ? 1 : tensor.size(0), columns,
          columns};
}

Matrix View(const at::Tensor& tensor, int64_t rows, int64_t columns) {
  const Matrix matrix = View(tensor);
  TORCH_CHECK(matrix.rows == rows && matrix.columns == columns,
              "a fused kernel expected ", rows, " x ", columns, " but got ",
              tensor.sizes());
  return matrix;
}

std::span<const int64_t> Indices(const at::Tensor& tensor, int64_t count,
                                 int64_t limit) {
  TORCH_CHECK(tensor.is_contiguous() && tensor.numel() == count,
              "a fused kernel expected ", count, " indices but got ",
              tensor.sizes());
  const std::span<const int64_t> indices(tensor.data_ptr<int64_t>(), count);
  if (!tensor.is_cpu()) return indices;
  for (const int64_t index : indices) {
    TORCH_CHECK_INDEX(index >= 0 && index < limit, "index ", index,
                      " is not from 0 to ", limit - 1);
  }
  return indices;
}

NormWeights NormOf(const at::Tensor& weight, const at::Tensor& bias,
                   int64_t width, double epsilon) {
  return {View(weight, 1, width).data, View(bias, 1, width).data,
          static_cast<float>(epsilon)};
}

TokenDropout DropoutOf(const at::Tensor& seeds, int64_t tokens,
                       double probability, int64_t site) {
  return {Indices(seeds, tokens, int64_t{1} << 32).data(), probability, site};
}

RowLayout LayoutOf(const at::Tensor& offsets, int64_t tokens, bool first_only) {
  const auto values = Indices(offsets, offsets.numel(), tokens + 1);
  TORCH_CHECK(
      !values.empty() && (!offsets.is_cpu() ||
                          (values[0] == 0 && std::ranges::is_sorted(values))),
      "row offsets must rise from 0");
  return {values, first_only};
}

Registration::Registration(const char* name, Operator* forward,
                           Operator* backward) {
  // Never destroyed, because that would take the kernels away again.
  static auto* const library = new torch::Library(
      torch::Library::IMPL, "rankfold",
      c10::DispatchKey::CompositeExplicitAutograd, __FILE__, __LINE__);
  library->impl(name, forward);
  if (backward != nullptr) {
    library->impl((std::string(name) + "_backward").c_str(), backward);
  }
}

}  // namespace rankfold::fused
