#include "kernels/dense_operators.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>
#include <torch/csrc/autograd/custom_function.h>

#include <optional>

#include "kernels/autocast.h"
#include "kernels/cpu/parallel.h"
#include "kernels/kernels.h"
#include "kernels/operators/views.h"
#include "kernels/products.h"
#include "kernels/step_formats.h"
#include "kernels/stored_numbers.h"

namespace rankfold {
namespace {

using at::Tensor;
using fused::Range;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Calls work(row, scratch) for each row, with a scratch row of its own.
void EachRow(const Tensor& like,
             absl::FunctionRef<void(Range, fused::Matrix)> work) {
  const int64_t columns = like.size(1);
  fused::cpu::InParallel(like.size(0), 8, [&](int, Range rows) {
    fused::cpu::Buffer buffer;
    const fused::Matrix scratch = buffer.Zeros(1, columns);
    for (int64_t i = rows.begin; i < rows.end(); ++i) work({i, 1}, scratch);
  });
}

// NOLINTBEGIN(readability-identifier-naming): autograd looks for these names.

struct LinearProduct : torch::autograd::Function<LinearProduct> {
  static Tensor forward(AutogradContext* context, const Tensor& x,
                        const Tensor& weight, const std::optional<Tensor>& bias,
                        Tensor (*save)(const Tensor&)) {
    const Tensor input = AsOperand(x);
    const Tensor saved =
        save != nullptr && weight.requires_grad() ? save(input) : Tensor();
    context->save_for_backward({saved, weight});
    context->saved_data["bias"] = bias && bias->requires_grad();
    if (TakesBf16(x, weight.size(0), weight.size(1))) {
      return WidenedRows(PaddedBf16(x).mm(weight.to(at::kBFloat16).t()),
                         x.size(0), bias.value_or(Tensor()));
    }
    if (StepFormats::For(x) != nullptr) {
      const Tensor y = Product(x, Widened(weight).t());
      return bias ? y.add_(*bias) : y;
    }
    return LazyLogits{input, weight, bias.value_or(Tensor())}.Form();
  }

  static variable_list backward(AutogradContext* context,
                                const variable_list& outputs) {
    const variable_list saved = context->get_saved_variables();
    const Tensor& weight = saved[1];
    const bool bf16 = TakesBf16(outputs[0], weight.size(0), weight.size(1));
    const Tensor dy = bf16 ? PaddedBf16(outputs[0]) : outputs[0];
    variable_list inputs(4);
    if (context->needs_input_grad(0)) {
      inputs[0] = Product(dy, weight.to(dy.dtype()));
      if (bf16) inputs[0] = WidenedRows(inputs[0], outputs[0].size(0));
    }
    if (context->saved_data["bias"].toBool()) inputs[2] = outputs[0].sum(0);
    if (!saved[0].defined()) return inputs;
    const Tensor x = bf16 ? PaddedBf16(saved[0]) : Restored(saved[0]);
    const Tensor sum = weight.is_leaf() ? weight.grad() : Tensor();
    if (sum.defined()) {
      AddProduct(dy.t(), x, sum);
    } else if (weight.is_contiguous()) {
      inputs[1] = Product(dy.t(), x);
    } else {
      inputs[1] = Product(x.t(), dy).t();
    }
    return inputs;
  }
};

// The matrix is formed in each direction, and not kept.
struct ChangedProduct : torch::autograd::Function<ChangedProduct> {
  static Tensor forward(AutogradContext* context, const Tensor& x,
                        const Tensor& weight, const Tensor& up,
                        const Tensor& down) {
    context->save_for_backward({Product(x, down.t()), weight, up, down});
    return Product(x, Changed(weight, up, down).t());
  }

  static variable_list backward(AutogradContext* context,
                                const variable_list& outputs) {
    const variable_list saved = context->get_saved_variables();
    const Tensor& dy = outputs[0];
    variable_list inputs(4);
    if (context->needs_input_grad(0)) {
      inputs[0] = Product(dy, Changed(saved[1], saved[2], saved[3]));
    }
    inputs[2] = Product(dy.t(), saved[0]);
    return inputs;
  }

  static Tensor Changed(const Tensor& weight, const Tensor& up,
                        const Tensor& down) {
    return Product(up, down).add_(weight);
  }
};

struct GeluFunction : torch::autograd::Function<GeluFunction> {
  static Tensor forward(AutogradContext* context, const Tensor& x,
                        bool differentiated) {
    if (differentiated) context->save_for_backward({Saved(x)});
    Tensor y = fused::EmptyLike(x);
    const fused::Matrix to = fused::View(y);
    EachRow(x, [&](Range row, fused::Matrix) {
      RestoreRows(x, row, RowsOf(to, row));
      fused::cpu::Gelu(RowsOf(to, row));
    });
    return y;
  }

  static variable_list backward(AutogradContext* context,
                                const variable_list& outputs) {
    const Tensor x = context->get_saved_variables()[0];
    const Tensor dy = outputs[0].contiguous();
    Tensor dx = fused::EmptyLike(dy);
    const fused::Matrix to = fused::View(dx);
    EachRow(dy, [&](Range row, fused::Matrix scratch) {
      RestoreRows(x, row, scratch);
      RestoreRows(dy, row, RowsOf(to, row));
      fused::cpu::GeluBackward(scratch, RowsOf(to, row), nullptr);
    });
    return {dx, Tensor()};
  }
};

struct GateFunction : torch::autograd::Function<GateFunction> {
  static Tensor forward(AutogradContext* context, const Tensor& gate,
                        const Tensor& up, bool differentiated) {
    if (differentiated) context->save_for_backward({Saved(gate), Saved(up)});
    Tensor y = fused::EmptyLike(up);
    const fused::Matrix to = fused::View(y);
    const fused::Matrix gates = fused::View(gate, to.rows, to.columns);
    EachRow(up, [&](Range row, fused::Matrix) {
      RestoreRows(up, row, RowsOf(to, row));
      fused::cpu::Gate(RowsOf(gates, row), RowsOf(to, row));
    });
    return y;
  }

  static variable_list backward(AutogradContext* context,
                                const variable_list& outputs) {
    const variable_list saved = context->get_saved_variables();
    const Tensor dy = outputs[0].contiguous();
    variable_list inputs = {fused::EmptyLike(dy), fused::EmptyLike(dy), {}};
    const fused::Matrix gate = fused::View(inputs[0]);
    const fused::Matrix up = fused::View(inputs[1]);
    EachRow(dy, [&](Range row, fused::Matrix scratch) {
      RestoreRows(saved[0], row, RowsOf(gate, row));
      RestoreRows(saved[1], row, RowsOf(up, row));
      RestoreRows(dy, row, scratch);
      fused::cpu::GateBackward(RowsOf(gate, row), RowsOf(up, row), scratch);
    });
    return inputs;
  }
};

// NOLINTEND(readability-identifier-naming)

Tensor SavingProduct(const Tensor& x, const Tensor& weight, const Tensor& bias,
                     Tensor (*save)(const Tensor&)) {
  return LinearProduct::apply(
      x, weight, bias.defined() ? std::optional(bias) : std::nullopt,
      at::GradMode::is_enabled() ? save : nullptr);
}

}  // namespace

Tensor DenseProduct(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return SavingProduct(x, weight, bias,
                       [](const Tensor& input) { return Saved(input); });
}

Tensor LowRankChangedProduct(const Tensor& x, const Tensor& weight,
                             const Tensor& bias, const Tensor& up,
                             const Tensor& down) {
  const int64_t outputs = weight.size(0);
  const int64_t inputs = weight.size(1);
  // For each rank: forming the matrix twice, against three thin products.
  const bool cheaper =
      4 * inputs * outputs < x.size(0) * (inputs + 2 * outputs);
  // Only in FP32, which keeps a small change.
  if (cheaper && StepFormats::For(weight) != nullptr &&
      at::GradMode::is_enabled() && up.requires_grad() &&
      !weight.requires_grad() && !down.requires_grad()) {
    const Tensor y = ChangedProduct::apply(x, weight, up, down);
    return bias.defined() ? y.add_(bias) : y;
  }
  const Tensor y = SavingProduct(x, weight, bias, SavedInFp8);
  const Tensor thin = FactorProduct(x, down.t());
  return StepFormats::For(x) != nullptr ? y.add_(FactorProduct(thin, up.t()))
                                        : y.addmm_(thin, AsOperand(up).t());
}

Tensor FactorProduct(const Tensor& x, const Tensor& factor,
                     const Tensor& bias) {
  if (StepFormats::For(x) != nullptr) return DenseProduct(x, factor.t(), bias);
  return bias.defined() ? bias.addmm(x, factor) : x.mm(factor);
}

Tensor Gelu(const Tensor& x) {
  if (StepFormats::For(x) == nullptr) return at::gelu(x);
  return GeluFunction::apply(x.contiguous(), at::GradMode::is_enabled());
}

Tensor Gate(const Tensor& gate, const Tensor& up) {
  if (StepFormats::For(gate) == nullptr) return at::silu(gate) * up;
  return GateFunction::apply(gate.contiguous(), up.contiguous(),
                             at::GradMode::is_enabled());
}

}  // namespace rankfold
