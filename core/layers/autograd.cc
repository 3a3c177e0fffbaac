#include "core/layers/autograd.h"

#include <ATen/ops/searchsorted.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <memory>
#include <utility>

#include "kernels/stored_numbers.h"

namespace rankfold {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::Function;
using torch::autograd::variable_list;

// NOLINTBEGIN(readability-identifier-naming): autograd looks for these names.

void AddToRows(const Tensor& table, const Tensor& ids, const Tensor& rows) {
  if (table.dtype() == rows.dtype()) {
    table.index_add_(0, ids, rows);
    return;
  }
  // BF16 would lose most of a frequent id's terms. So its first place among the
  // sorted ids gets their sum, and its other places 0.
  const Tensor sorted = std::get<0>(ids.sort());
  const Tensor sums = rows.new_zeros(rows.sizes())
                          .index_add_(0, at::searchsorted(sorted, ids), rows);
  table.index_add_(0, sorted, sums.to(table.dtype()));
}

struct Lookup : Function<Lookup> {
  static Tensor forward(AutogradContext* context, const Tensor& table,
                        const Tensor& ids) {
    context->save_for_backward({table, ids});
    return Widened(table.index_select(0, ids));
  }

  static variable_list backward(AutogradContext* context,
                                const variable_list& outputs) {
    const variable_list saved = context->get_saved_variables();
    const Tensor& table = saved[0];
    const Tensor fresh =
        table.grad().defined() ? Tensor() : table.new_zeros(table.sizes());
    AddToRows(fresh.defined() ? fresh : table.grad(), saved[1], outputs[0]);
    return {fresh, Tensor()};
  }
};

struct Block : torch::CustomClassHolder {
  std::function<Tensor(const Tensor&)> run;
};

struct Recomputation : Function<Recomputation> {
  // The last input needs a gradient, so that a block behind frozen ones still
  // gets its backward pass.
  static Tensor forward(AutogradContext* context, const Tensor& x,
                        const c10::intrusive_ptr<Block>& block, const Tensor&) {
    context->save_for_backward({x});
    context->saved_data["block"] = c10::IValue::make_capsule(block);
    return block->run(x);
  }

  static variable_list backward(AutogradContext* context,
                                const variable_list& outputs) {
    const Tensor x = context->get_saved_variables()[0].detach();
    x.set_requires_grad(context->needs_input_grad(0));
    const auto block = c10::static_intrusive_pointer_cast<Block>(
        context->saved_data["block"].toCapsule());
    const c10::AutoGradMode gradients(true);
    const Tensor y = block->run(x);
    if (y.requires_grad()) y.backward(outputs[0]);
    return {x.grad(), Tensor(), Tensor()};
  }
};

// NOLINTEND(readability-identifier-naming)

class Taker : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit Taker(std::function<void(const Tensor&)> take)
      : take_(std::move(take)) {}

  void operator()(const Tensor& leaf) override {
    take_(std::exchange(leaf.mutable_grad(), Tensor()));
  }

 private:
  std::function<void(const Tensor&)> take_;
};

}  // namespace

Tensor DenseLookup(const Tensor& table, const Tensor& ids) {
  return Lookup::apply(table, ids);
}

Tensor Recomputed(std::function<Tensor(const Tensor&)> block, const Tensor& x) {
  const auto held = c10::make_intrusive<Block>();
  held->run = std::move(block);
  return Recomputation::apply(
      x, held, x.detach().new_empty({0}).set_requires_grad(true));
}

void TakeGradients(const Tensor& leaf,
                   std::function<void(const Tensor&)> take) {
  // The hook lives in metadata that only a leaf with a gradient is sure to
  // have.
  const bool trained = leaf.requires_grad();
  leaf.set_requires_grad(true);
  torch::autograd::impl::set_post_acc_grad_hooks(
      leaf, std::make_unique<Taker>(std::move(take)));
  leaf.set_requires_grad(trained);
}

void BackwardThrough(const std::vector<Tensor>& sources,
                     const std::vector<Tensor>& leaves) {
  variable_list reached;
  variable_list gradients;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (!leaves[i].grad().defined()) continue;
    reached.push_back(sources[i]);
    gradients.push_back(leaves[i].grad());
  }
  torch::autograd::backward(reached, gradients);
}

}  // namespace rankfold
