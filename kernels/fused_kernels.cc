// Makes the Kernels out of the registered operators.

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "kernels/kernels.h"
#include "kernels/library/padded_attention.h"
#include "kernels/operators/call.h"
#include "kernels/stored_numbers.h"

namespace rankfold {
namespace {

using at::Tensor;
using fused::Call;
using fused::Dispatch;
using fused::Run;

// A kernel ends with its last layer's first factor, and Finish does the rest.
const Tensor& FirstFactor(const LowRank& layer) {
  return layer.dense() ? layer.b : layer.a;
}

Tensor Finish(const LowRank& layer, const Tensor& begun) {
  if (!layer.dense()) {
    return FactorProduct(begun, layer.b, Widened(layer.bias));
  }
  return layer.bias.defined() ? begun + Widened(layer.bias) : begun;
}

// Each head's two bilinear forms, as small matrices over the ranks. The key's
// bias is left out, because it cancels in the softmax.
std::pair<Tensor, Tensor> ScoringAndMixing(const AttentionFactors& factors,
                                           int64_t heads) {
  const auto& [query, key, value, output] = factors;
  const Tensors both = Run(
      {.name = "fold_heads", .integers = {heads}, .outputs = 2},
      {query.b, query.bias, key.b, value.b, value.bias, FirstFactor(output)});
  return {both[0], both[1]};
}

bool FusesPreNorm(std::initializer_list<LowRank> layers) {
  return std::ranges::none_of(layers, &LowRank::dense);
}

class Fused : public Kernels {
 public:
  Tensors MergeCores(std::span<const CoreRun> runs,
                     const Tensor& gates) const override {
    Call call{
        .name = "merge_cores", .outputs = std::ssize(runs), .widens = true};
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
    if (layout.reach > 0) {
      // No fused pass has a window. Only the reference draws seeded masks.
      const Tensor q = Widened(queries);
      const Tensor k = Widened(keys);
      const Tensor v = Widened(values);
      return dropout.probability == 0
                 ? PaddedAttention(q, k, v, layout, 0)
                 : ReferenceKernels().Attention(q, k, v, layout, dropout);
    }
    return Run({.name = "attention",
                .integers = {layout.heads, layout.first_only ? 1 : 0,
                             dropout.site, layout.causal ? 1 : 0},
                .reals = {dropout.probability},
                .activations = 3,
                .sensitive = 2},
               {queries, keys, values, layout.offsets, dropout.seeds})[0];
  }

  // Queries, keys and values are never formed.
  Tensor AttentionSublayer(const Tensor& x, const AttentionFactors& factors,
                           const Norm& norm, const AttentionLayout& layout,
                           const Dropout& probability_dropout,
                           const Dropout& dropout) const override {
    TORCH_CHECK(!layout.causal, "attention in rank space is not causal");
    const auto& [query, key, value, output] = factors;
    const int64_t heads = layout.heads;
    const auto [scoring, mixing] = ScoringAndMixing(factors, heads);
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

  Tensor RotarySublayer(const Tensor& x, const AttentionFactors& factors,
                        const Norm& norm, const Tensor& cos_sin,
                        const AttentionLayout& layout,
                        const Dropout& dropout) const override {
    const auto& [query, key, value, output] = factors;
    if (layout.first_only || !FusesPreNorm({query, key, value, output})) {
      return Kernels::RotarySublayer(x, factors, norm, cos_sin, layout,
                                     dropout);
    }
    return Run({.name = "rotary_sublayer",
                .integers = {layout.causal ? 1 : 0, dropout.site},
                .reals = {norm.epsilon, dropout.probability},
                .repeatable = true,
                .activations = 1},
               {x, norm.weight, at::cat({query.a, key.a, value.a}, 1), output.b,
                query.b, key.b, value.b, output.a, cos_sin, layout.offsets,
                dropout.seeds})[0];
  }

  Tensor GatedSublayer(const Tensor& x, const LowRank& gate, const LowRank& up,
                       const LowRank& down, const Norm& norm) const override {
    if (!FusesPreNorm({gate, up, down})) {
      return Kernels::GatedSublayer(x, gate, up, down, norm);
    }
    return Run(
        {.name = "gated_sublayer", .reals = {norm.epsilon}, .activations = 1},
        {x, norm.weight, at::cat({gate.a, up.a}, 1), down.b, gate.b, up.b,
         down.a})[0];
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
