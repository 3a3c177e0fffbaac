#include "kernels/operators/call.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>

#include <type_traits>
#include <utility>

#include "kernels/products.h"
#include "kernels/step_formats.h"
#include "kernels/stored_numbers.h"

namespace rankfold::fused {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;

struct CallState : torch::CustomClassHolder {
  Call call;
  // The inputs that autograd follows.
  std::vector<size_t> followed;
  // The other inputs that have gradients, and their buffers.
  std::vector<size_t> buffered;
  Tensors buffers;
  // The backward node of the repeatable call that made the first saved input.
  // It runs after this one, so until then it has what it saved. Its kind of
  // pointer depends on PyTorch's version.
  std::decay_t<decltype(Tensor().grad_fn())> source_node;
  AutogradContext* source = nullptr;
};

CallState& StateOf(AutogradContext& context) {
  return static_cast<CallState&>(*context.saved_data["state"].toCapsule());
}

// Calls a sibling of the forward operator on what that saved, and `more`.
Tensors Continue(AutogradContext& context, const char* suffix,
                 const Tensors& more) {
  const CallState& state = StateOf(context);
  Tensors tensors = context.get_saved_variables();
  for (int64_t i = 0; i < state.call.activations; ++i) {
    tensors[i] = Restored(tensors[i]);
  }
  if (state.source != nullptr) {
    tensors[0] = Continue(*state.source, "_again", {})[0];
  }
  for (const Tensor& tensor : more) tensors.push_back(tensor.contiguous());
  return Dispatch(
      {state.call.name + suffix, state.call.integers, state.call.reals},
      tensors);
}

class Differentiable : public torch::autograd::Function<Differentiable> {
 public:
  // NOLINTNEXTLINE(readability-identifier-naming): autograd's name.
  static Tensors forward(AutogradContext* context, at::TensorList followed,
                         const Tensors* inputs,
                         const c10::intrusive_ptr<CallState>& state) {
    const Call& call = state->call;
    Tensors saved(inputs->begin() + call.forgotten, inputs->end());
    if (!saved.empty() && FindSource(saved[0], *state)) saved[0].reset();
    for (int64_t i = 0; i < call.activations; ++i) {
      if (!saved[i].defined()) continue;
      saved[i] =
          Saved(saved[i], i < call.sensitive ? SavedAs::kBf16 : SavedAs::kFp8);
    }
    Tensors results = Dispatch(call, *inputs);
    saved.insert(saved.end(), results.begin() + call.outputs, results.end());
    context->save_for_backward(std::move(saved));
    context->saved_data["state"] = c10::IValue::make_capsule(state);
    results.resize(call.outputs);
    return results;
  }

  // NOLINTNEXTLINE(readability-identifier-naming): autograd's name.
  static Tensors backward(AutogradContext* context, const Tensors& incoming) {
    const CallState& state = StateOf(*context);
    const Tensors all = Continue(*context, "_backward", incoming);
    const auto those = [&](const std::vector<size_t>& places) {
      Tensors gradients;
      for (const size_t i : places) {
        gradients.push_back(i < all.size() ? all[i] : Tensor());
      }
      return gradients;
    };
    AddEach(those(state.buffered), state.buffers);
    Tensors gradients = those(state.followed);
    // For forward's last two arguments.
    gradients.resize(gradients.size() + 2);
    return gradients;
  }

 private:
  static bool FindSource(const Tensor& tensor, CallState& state) {
    auto* node = dynamic_cast<torch::autograd::CppNode<Differentiable>*>(
        tensor.grad_fn().get());
    if (node == nullptr || !StateOf(node->ctx_).call.repeatable) return false;
    state.source_node = tensor.grad_fn();
    state.source = &node->ctx_;
    return true;
  }
};

}  // namespace

Tensors Dispatch(const Call& call, at::TensorList tensors) {
  return c10::Dispatcher::singleton()
      .findSchemaOrThrow(("rankfold::" + call.name).c_str(), "")
      .typed<Operator>()
      .call(tensors, call.integers, call.reals);
}

Tensors Run(Call call, Tensors inputs) {
  const auto state = c10::make_intrusive<CallState>();
  Tensors followed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& input = inputs[i];
    input = input.contiguous();
    const bool wanted = at::GradMode::is_enabled() && input.requires_grad();
    // A node exists only if autograd follows some input.
    const bool buffered = wanted && !followed.empty() && input.is_leaf() &&
                          input.grad().defined();
    if (buffered) {
      state->buffered.push_back(i);
      state->buffers.push_back(input.grad());
    }
    if (call.widens || input.dim() == 1) {
      const at::AutoGradMode gradients(wanted && !buffered);
      input = Widened(input);
    }
    if (!wanted || buffered) continue;
    state->followed.push_back(i);
    followed.push_back(input);
  }
  if (followed.empty()) {
    const at::NoGradGuard no_gradients;
    Tensors results = Dispatch(call, inputs);
    results.resize(call.outputs);
    return results;
  }
  state->call = std::move(call);
  return Differentiable::apply(at::TensorList(followed), &std::as_const(inputs),
                               state);
}

}  // namespace rankfold::fused
