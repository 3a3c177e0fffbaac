#include "kernels/reference/reference_kernels.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>

#include "kernels/dropout_rule.h"
#include "kernels/reference/adamw.h"
#include "kernels/reference/hashes.h"
#include "kernels/stored_numbers.h"

namespace rankfold {
namespace {

using at::Tensor;

// `elements` numbers the entries of `x` within each token.
Tensor DropElements(const Tensor& x, const Tensor& elements, int64_t head,
                    const Dropout& dropout) {
  if (dropout.probability == 0) return x;
  const Tensor seeds =
      MixTensor(dropout.seeds ^ int64_t{StreamSalt(dropout.site, head)});
  const Tensor bits = MixTensor(
      (seeds.unsqueeze(1) + elements * int64_t{kElementStride}) & kLow32);
  const Tensor kept =
      bits.bitwise_right_shift(8) >= DropThreshold(dropout.probability);
  return x * kept / (1 - dropout.probability);
}

Tensor Normalise(const Tensor& x, const Norm& norm) {
  return at::layer_norm(x, {x.size(1)}, Widened(norm.weight),
                        Widened(norm.bias), norm.epsilon);
}

}  // namespace

std::vector<Tensor> Reference::MergeCores(std::span<const CoreRun> runs,
                                          const Tensor& gates) const {
  std::vector<Tensor> merged;
  for (const CoreRun& run : runs) {
    Tensor product;
    for (size_t k = 0; k < run.cores.size(); ++k) {
      Tensor core = Widened(run.cores[k]).flatten(1, -2);
      if (run.gate_rows[k] >= 0) {
        core = core * gates[run.gate_rows[k]].narrow(0, 0, core.size(2));
      }
      product =
          k == 0 ? core
                 : product.matmul(core.flatten(1))
                       .reshape({product.size(0),
                                 product.size(1) * core.size(1), core.size(2)});
    }
    merged.push_back(product);
  }
  return merged;
}

Tensor Reference::TtmLookup(const Tensor& left, const Tensor& right,
                            const Tensor& ids, int64_t rows) const {
  // index_select checks its indices on the device, with no read-back.
  const int64_t radix = right.size(0);
  return left
      .index_select(0, ids.div(radix, "floor").masked_fill(ids >= rows, -1))
      .bmm(right.index_select(0, ids.remainder(radix)))
      .flatten(1);
}

Tensor Reference::EmbeddingNorm(const Tensor& words, const TableRows& positions,
                                const TableRows& types, const Norm& norm,
                                const Dropout& dropout) const {
  const Tensor sum = words + positions.table.index_select(0, positions.ids) +
                     types.table.index_select(0, types.ids);
  return Drop(Normalise(sum, norm), dropout);
}

Tensor Reference::Drop(const Tensor& x, const Dropout& dropout) const {
  return DropElements(x, at::arange(x.size(1), x.options().dtype(at::kLong)), 0,
                      dropout);
}

Tensor Reference::DropAddNorm(const Tensor& y, const Tensor& residual,
                              const Norm& norm, const Dropout& dropout) const {
  return Normalise(residual + Drop(y, dropout), norm);
}

Tensor Reference::Attention(const Tensor& queries, const Tensor& keys,
                            const Tensor& values, const AttentionLayout& layout,
                            const Dropout& dropout) const {
  // Rows are padded to one length. `token` has the token for each row and
  // place.
  const int64_t tokens = keys.size(0);
  const Tensor places =
      at::arange(layout.longest > 0 ? std::min(layout.longest, tokens) : tokens,
                 layout.offsets.options());
  const Tensor unclamped = layout.offsets.slice(0, 0, -1).unsqueeze(1) + places;
  const Tensor real = unclamped < layout.offsets.slice(0, 1).unsqueeze(1);
  const Tensor token = unclamped.clamp_max(tokens - 1).flatten();
  const int64_t rows = real.size(0);
  const Tensor query_tokens =
      layout.first_only ? at::arange(rows, token.options()) : token;
  Tensor visible =
      real.unsqueeze(1) &
      real.slice(1, 0, layout.first_only ? 1 : tokens).unsqueeze(2);
  if (layout.causal) visible = visible & (places <= places.unsqueeze(1));
  if (layout.reach > 0) {
    visible = visible & ((places - places.unsqueeze(1)).abs() <= layout.reach);
  }
  const Dropout by_query{dropout.seeds.index_select(0, query_tokens),
                         dropout.probability, dropout.site};
  const int64_t width = queries.size(1) / layout.heads;
  std::vector<Tensor> heads;
  for (int64_t head = 0; head < layout.heads; ++head) {
    const auto part = [&](const Tensor& x, const Tensor& index) {
      const int64_t own = head * x.size(1) / queries.size(1);
      return x.narrow(1, own * width, width)
          .index_select(0, index)
          .unflatten(0, {rows, -1});
    };
    const Tensor scores =
        part(queries, query_tokens).bmm(part(keys, token).mT()) /
        std::sqrt(width);
    const Tensor weights =
        scores.masked_fill(~visible, -1e30).softmax(2) * visible;
    heads.push_back(DropElements(weights.flatten(0, 1), places, head, by_query)
                        .view_as(weights)
                        .bmm(part(values, token)));
  }
  return queries.new_zeros(queries.sizes())
      .index_add(0, query_tokens, at::stack(heads, 2).flatten(2).flatten(0, 1));
}

Tensor Reference::AttentionSublayer(const Tensor& x,
                                    const AttentionFactors& factors,
                                    const Norm& norm,
                                    const AttentionLayout& layout,
                                    const Dropout& probability_dropout,
                                    const Dropout& dropout) const {
  const Tensor query_tokens =
      layout.first_only
          ? x.index_select(0, FirstTokens(layout.offsets, x.size(0)))
          : x;
  const Tensor context =
      Attention(Apply(factors.query, query_tokens), Apply(factors.key, x),
                Apply(factors.value, x), layout, probability_dropout);
  return DropAddNorm(Apply(factors.output, context), query_tokens, norm,
                     dropout);
}

Tensor Reference::FeedForwardSublayer(const Tensor& x, const LowRank& in,
                                      const LowRank& out, const Norm& norm,
                                      const Dropout& dropout) const {
  return DropAddNorm(Apply(out, at::gelu(Apply(in, x))), x, norm, dropout);
}

Tensor Reference::RmsNorm(const Tensor& x, const Tensor& weight,
                          double epsilon) const {
  return x * (x.square().mean(1, /*keepdim=*/true) + epsilon).rsqrt() * weight;
}

Tensor Reference::Rotate(const Tensor& x, const Tensor& cos_sin) const {
  const auto halves =
      x.unflatten(1, {x.size(1) / cos_sin.size(1), cos_sin.size(1)})
          .chunk(2, 2);
  const auto by = cos_sin.unsqueeze(1).chunk(2, 2);
  return at::cat({halves[0] * by[0] - halves[1] * by[1],
                  halves[1] * by[0] + halves[0] * by[1]},
                 2)
      .flatten(1);
}

Tensor Reference::GatedFeedForward(const Tensor& x, const LowRank& gate,
                                   const LowRank& up,
                                   const LowRank& down) const {
  return Apply(down, at::silu(Apply(gate, x)) * Apply(up, x));
}

Tensor Reference::CrossEntropy(const LazyLogits& logits,
                               const Tensor& labels) const {
  const Tensor counted = labels >= 0;
  const Tensor picked = logits.Form()
                            .log_softmax(1)
                            .gather(1, labels.clamp_min(0).unsqueeze(1))
                            .squeeze(1);
  return -(picked * counted).sum() / counted.sum().clamp_min(1);
}

Tensor Reference::AdamW(const AdamBuffers& buffers,
                        const AdamSettings& settings) const {
  return ReferenceAdamW(buffers, settings);
}

const Kernels& ReferenceKernels() {
  static const Reference kernels;
  return kernels;
}

}  // namespace rankfold
