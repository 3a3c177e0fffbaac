// Joins the registered operators to autograd. Nothing here knows the device.

#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cat.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cmath>
#include <string>
#include <type_traits>

#include "kernels/kernels.h"
#include "kernels/operators/schemas.h"
#include "kernels/step_formats.h"

namespace rankfold {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;

struct Call {
  std::string name;
  std::vector<int64_t> integers;
  std::vector<double> reals;
  // Results after these are kept for the backward pass, and not returned.
  int64_t outputs = 1;
  // So many of the first inputs are not needed for it.
  int64_t forgotten = 0;
  // Whether NAME_again exists, so that the next operator need not keep the
  // output.
  bool repeatable = false;
  // So many of the first inputs that are saved take the step's format, and so
  // many of those are never narrower than BF16.
  int64_t activations = 0;
  int64_t sensitive = 0;
};

Tensors Dispatch(const Call& call, at::TensorList tensors) {
  return c10::Dispatcher::singleton()
      .findSchemaOrThrow(("rankfold::" + call.name).c_str(), "")
      .typed<Operator>()
      .call(tensors, call.integers, call.reals);
}

// The backward node of a repeatable call. It runs after those of the calls that
// read its output, so until then it has what it saved.
struct Source : torch::CustomClassHolder {
  // Its kind of pointer depends on PyTorch's version.
  std::decay_t<decltype(Tensor().grad_fn())> node;
  AutogradContext* context = nullptr;
};

class Differentiable : public torch::autograd::Function<Differentiable> {
 public:
  // NOLINTNEXTLINE(readability-identifier-naming): autograd's name.
  static Tensors forward(AutogradContext* context, at::TensorList inputs,
                         const Call* call) {
    Tensors saved = inputs.slice(call->forgotten).vec();
    auto& data = context->saved_data;
    if (auto source =
            saved.empty() ? c10::intrusive_ptr<Source>() : SourceOf(saved[0])) {
      data["source"] = c10::IValue::make_capsule(std::move(source));
      saved[0].reset();
    }
    for (int64_t i = 0; i < call->activations; ++i) {
      if (!saved[i].defined()) continue;
      saved[i] =
          Saved(saved[i], i < call->sensitive ? SavedAs::kBf16 : SavedAs::kFp8);
    }
    // The backward pass repeats a softmax from its saved sum, so both passes
    // must see the same scores. BF16 products round them alike anyway.
    Tensors arguments = inputs.vec();
    for (int64_t i = 0; i < call->sensitive && call->activations > 0; ++i) {
      if (!fused::cpu::Bf16Operands::On()) arguments[i] = Restored(saved[i]);
    }
    Tensors results = Dispatch(*call, arguments);
    saved.insert(saved.end(), results.begin() + call->outputs, results.end());
    context->save_for_backward(saved);
    data["activations"] = call->activations;
    data["name"] = call->name;
    data["integers"] = call->integers;
    data["reals"] = call->reals;
    data["inputs"] = static_cast<int64_t>(inputs.size());
    data["repeatable"] = call->repeatable;
    results.resize(call->outputs);
    return results;
  }

  // NOLINTNEXTLINE(readability-identifier-naming): autograd's name.
  static Tensors backward(AutogradContext* context, const Tensors& incoming) {
    Tensors gradients = Continue(*context, "_backward", incoming);
    // Integer inputs and `call` have no gradient.
    gradients.resize(context->saved_data["inputs"].toInt() + 1);
    return gradients;
  }

 private:
  static c10::intrusive_ptr<Source> SourceOf(const Tensor& tensor) {
    auto* node = dynamic_cast<torch::autograd::CppNode<Differentiable>*>(
        tensor.grad_fn().get());
    if (node == nullptr || !node->ctx_.saved_data["repeatable"].toBool()) {
      return nullptr;
    }
    auto source = c10::make_intrusive<Source>();
    source->node = tensor.grad_fn();
    source->context = &node->ctx_;
    return source;
  }

  // Calls a sibling of the forward operator on what that saved, and `more`.
  static Tensors Continue(AutogradContext& context, const char* suffix,
                          const Tensors& more) {
    auto& data = context.saved_data;
    Tensors tensors = context.get_saved_variables();
    for (int64_t i = 0; i < data["activations"].toInt(); ++i) {
      tensors[i] = Restored(tensors[i]);
    }
    if (!tensors[0].defined()) {
      const auto source = c10::static_intrusive_pointer_cast<Source>(
          data["source"].toCapsule());
      tensors[0] = Continue(*source->context, "_again", {})[0];
    }
    for (const Tensor& tensor : more) tensors.push_back(tensor.contiguous());
    return Dispatch(
        {data["name"].toStringRef() + suffix, data["integers"].toIntVector(),
         data["reals"].toDoubleVector()},
        tensors);
  }
};

Tensors Run(Call call, Tensors inputs) {
  if (!at::GradMode::is_enabled()) call.activations = 0;
  for (Tensor& input : inputs) input = input.contiguous();
  return Differentiable::apply(at::TensorList(inputs), &call);
}

// [b; bias] as (heads, rank + 1, head width).
Tensor ByHead(const LowRank& layer, int64_t heads) {
  return at::cat({layer.b, layer.bias.unsqueeze(0)})
      .unflatten(1, {heads, layer.b.size(1) / heads})
      .transpose(0, 1);
}

// A kernel ends with its last layer's first factor, and Finish does the rest.
const Tensor& FirstFactor(const LowRank& layer) {
  return layer.dense() ? layer.b : layer.a;
}

Tensor Finish(const LowRank& layer, const Tensor& begun) {
  if (!layer.dense()) return FactorProduct(begun, layer.b, layer.bias);
  return layer.bias.defined() ? begun + layer.bias : begun;
}

class Fused : public Kernels {
 public:
  Tensors MergeCores(std::span<const CoreRun> runs,
                     const Tensor& gates) const override {
    Call call{.name = "merge_cores", .outputs = std::ssize(runs)};
    Tensors inputs = {gates};
    for (const CoreRun& run : runs) {
      call.integers.push_back(std::ssize(run.cores));
      call.integers.insert(call.integers.end(), run.gate_rows.begin(),
                           run.gate_rows.end());
      inputs.insert(inputs.end(), run.cores.begin(), run.cores.end());
    }
    return Run(call, std::move(inputs));
  }

  Tensor TtmLookup(const Tensor& left, const Tensor& right, const Tensor& ids,
                   int64_t rows) const override {
    return Run({"ttm_lookup", {rows}}, {left, right, ids})[0];
  }

  Tensor EmbeddingNorm(const Tensor& words, const TableRows& positions,
                       const TableRows& types, const Norm& norm,
                       const Dropout& dropout) const override {
    return Run({.name = "embedding_norm",
                .integers = {dropout.site},
                .reals = {norm.epsilon, dropout.probability},
                .activations = 1},
               {words, positions.table, types.table, norm.weight, norm.bias,
                positions.ids, types.ids, dropout.seeds})[0];
  }

  Tensor Drop(const Tensor& x, const Dropout& dropout) const override {
    if (dropout.probability == 0) return x;
    return Run({"drop", {dropout.site}, {dropout.probability}},
               {x, dropout.seeds})[0];
  }

  Tensor DropAddNorm(const Tensor& y, const Tensor& residual, const Norm& norm,
                     const Dropout& dropout) const override {
    return Run({.name = "drop_add_norm",
                .integers = {dropout.site},
                .reals = {norm.epsilon, dropout.probability},
                .activations = 2},
               {y, residual, norm.weight, norm.bias, dropout.seeds})[0];
  }

  Tensor Attention(const Tensor& queries, const Tensor& keys,
                   const Tensor& values, const AttentionLayout& layout,
                   const Dropout& dropout) const override {
    return Run({.name = "attention",
                .integers = {layout.heads, layout.first_only ? 1 : 0,
                             dropout.site, layout.causal ? 1 : 0},
                .reals = {dropout.probability},
                .activations = 3,
                .sensitive = 2},
               {queries, keys, values, layout.offsets, dropout.seeds})[0];
  }

  // Queries, keys and values are never formed. Each head's two bilinear forms
  // are folded into small matrices over the ranks. The key's bias is left out,
  // because it cancels in the softmax.
  Tensor AttentionSublayer(const Tensor& x, const AttentionFactors& factors,
                           const Norm& norm, const AttentionLayout& layout,
                           const Dropout& probability_dropout,
                           const Dropout& dropout) const override {
    TORCH_CHECK(!layout.causal, "attention in rank space is not causal");
    const auto& [query, key, value, output] = factors;
    const int64_t heads = layout.heads;
    const int64_t width = key.b.size(1) / heads;
    const Tensor scoring =
        (ByHead(query, heads).bmm(key.b.t().unflatten(0, {heads, width})) /
         std::sqrt(width))
            .transpose(0, 1)
            .flatten(1);
    const Tensor mixing =
        ByHead(value, heads)
            .bmm(FirstFactor(output).unflatten(0, {heads, width}))
            .flatten(0, 1);
    if (query.dense() || key.dense() || value.dense() || output.dense()) {
      const Tensor residual =
          layout.first_only
              ? x.index_select(0, FirstTokens(layout.offsets, x.size(0)))
              : x;
      const Tensor mixed =
          Run({"rank_attention",
               {heads, layout.first_only ? 1 : 0, probability_dropout.site},
               {probability_dropout.probability}},
              {query.Project(residual), key.Project(x), value.Project(x),
               scoring, mixing, layout.offsets, probability_dropout.seeds})[0];
      return DropAddNorm(Finish(output, mixed), residual, norm, dropout);
    }
    return Run({.name = "attention_sublayer",
                .integers = {heads, layout.first_only ? 1 : 0,
                             probability_dropout.site, dropout.site},
                .reals = {norm.epsilon, probability_dropout.probability,
                          dropout.probability},
                .repeatable = true,
                .activations = 1},
               {x, at::cat({query.a, key.a, value.a}, 1), scoring, mixing,
                output.b, output.bias, norm.weight, norm.bias, layout.offsets,
                probability_dropout.seeds, dropout.seeds})[0];
  }

  Tensor FeedForwardSublayer(const Tensor& x, const LowRank& in,
                             const LowRank& out, const Norm& norm,
                             const Dropout& dropout) const override {
    if (in.dense() || out.dense()) {
      const Tensor begun = Run({"feed_forward"}, {in.Project(x), in.b, in.bias,
                                                  FirstFactor(out)})[0];
      return DropAddNorm(Finish(out, begun), x, norm, dropout);
    }
    return Run({.name = "feed_forward_sublayer",
                .integers = {dropout.site},
                .reals = {norm.epsilon, dropout.probability},
                .activations = 1},
               {x, in.a, in.b, in.bias, out.a, out.b, out.bias, norm.weight,
                norm.bias, dropout.seeds})[0];
  }

  Tensor RmsNorm(const Tensor& x, const Tensor& weight,
                 double epsilon) const override {
    return Run({.name = "rms_norm", .reals = {epsilon}, .activations = 1},
               {x, weight})[0];
  }

  Tensor Rotate(const Tensor& x, const Tensor& cos_sin) const override {
    return Run({.name = "rotate", .forgotten = 1}, {x, cos_sin})[0];
  }

  Tensor GatedFeedForward(const Tensor& x, const LowRank& gate,
                          const LowRank& up,
                          const LowRank& down) const override {
    const Tensor inputs = gate.dense() || up.dense()
                              ? at::cat({gate.Project(x), up.Project(x)}, 1)
                              : FactorProduct(x, at::cat({gate.a, up.a}, 1));
    return Finish(down, Run({"gated_feed_forward"},
                            {inputs, gate.b, up.b, FirstFactor(down)})[0]);
  }

  Tensor CrossEntropy(const LazyLogits& logits,
                      const Tensor& labels) const override {
    const Tensor bias =
        logits.bias.defined()
            ? logits.bias
            : logits.features.new_zeros({logits.weight.size(0)});
    const auto wanted = [](const Tensor& tensor) {
      return at::GradMode::is_enabled() && tensor.requires_grad();
    };
    const bool of_weight = wanted(logits.weight);
    const bool any = of_weight || wanted(logits.features) || wanted(bias);
    return Run(
        {.name = "cross_entropy",
         .integers = {any ? 1 : 0, of_weight ? 1 : 0, wanted(bias) ? 1 : 0},
         .forgotten = 4},
        {logits.features, logits.weight, bias, labels})[0];
  }

  Tensor AdamW(const AdamBuffers& buffers,
               const AdamSettings& settings) const override {
    Tensors tensors = {
        settings.controls,     buffers.values,         buffers.gradients,
        buffers.first_moments, buffers.second_moments, buffers.rest,
        buffers.second_low,    buffers.ranges,         settings.pull};
    for (Tensor& tensor : tensors) {
      if (!tensor.defined()) tensor = settings.controls.new_empty({0});
    }
    const Tensor descent =
        Dispatch({.name = "adamw_",
                  .reals = {settings.beta1, settings.beta2, settings.epsilon,
                            settings.weight_decay}},
                 tensors)[0];
    return descent.numel() > 0 ? descent : Tensor();
  }
};

}  // namespace

const Kernels& FusedKernels() {
  static const Fused kernels;
  return kernels;
}

}  // namespace rankfold
