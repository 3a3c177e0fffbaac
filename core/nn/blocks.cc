#include "core/nn/blocks.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include <optional>

#include "core/schema/fusion.h"

namespace rankfold {
namespace {

using at::Tensor;

std::optional<int64_t> RankOf(const std::optional<LowRank>& factors) {
  return factors ? std::optional(factors->a.size(1)) : std::nullopt;
}

// In both classes, the members' order is that of the parameters.
class PostNormBlock : public Block {
 public:
  PostNormBlock(const Builder& builder, const TransformerBlock& block)
      : block_(block),
        kernels_(builder.kernels),
        query_(builder.MakeLinear(block.query)),
        key_(builder.MakeLinear(block.key)),
        value_(builder.MakeLinear(block.value)),
        output_(builder.MakeLinear(block.attention_output)),
        attention_norm_(builder, block.attention_norm),
        up_(builder.MakeLinear(block.up)),
        down_(builder.MakeLinear(block.down)),
        feed_forward_norm_(builder, block.feed_forward_norm) {}

  int dropout_sites() const override { return 3; }

  Tensor Attend(const Tensor& x, const TokenLayout& tokens,
                DropoutSites& sites) const override {
    const AttentionLayout& layout = tokens.attention;
    const Dropout on_weights = sites.Next();
    Dropout on_output = sites.Next();
    if (!block_.dropout_after_attention) on_output.probability = 0;
    const auto query = query_->Factors();
    const auto key = key_->Factors();
    const auto value = value_->Factors();
    const auto output = output_->Factors();
    if (FusesAttention(
            block_, {RankOf(query), RankOf(key), RankOf(value), RankOf(output)},
            x.size(1) / layout.heads)) {
      return kernels_.AttentionSublayer(x, {*query, *key, *value, *output},
                                        attention_norm_.Get(), layout,
                                        on_weights, on_output);
    }
    const Tensor residual =
        layout.first_only
            ? x.index_select(0, FirstTokens(layout.offsets, x.size(0)))
            : x;
    const Tensor context =
        kernels_.Attention(query_->Apply(residual), key_->Apply(x),
                           value_->Apply(x), layout, on_weights);
    return kernels_.DropAddNorm(output_->Apply(context), residual,
                                attention_norm_.Get(), on_output);
  }

  Tensor FeedForward(const Tensor& x, DropoutSites& sites) const override {
    const auto up = up_->Factors();
    const auto down = down_->Factors();
    if (FusesFeedForward(block_, {.up = RankOf(up), .down = RankOf(down)})) {
      return kernels_.FeedForwardSublayer(
          x, *up, *down, feed_forward_norm_.Get(), sites.Next());
    }
    return kernels_.DropAddNorm(down_->Apply(at::gelu(up_->Apply(x))), x,
                                feed_forward_norm_.Get(), sites.Next());
  }

 private:
  const TransformerBlock& block_;
  const Kernels& kernels_;
  std::unique_ptr<Linear> query_, key_, value_, output_;
  NormWeights attention_norm_;
  std::unique_ptr<Linear> up_, down_;
  NormWeights feed_forward_norm_;
};

class PreNormBlock : public Block {
 public:
  PreNormBlock(const Builder& builder, const TransformerBlock& block)
      : block_(block),
        kernels_(builder.kernels),
        attention_norm_(builder, block.attention_norm),
        feed_forward_norm_(builder, block.feed_forward_norm),
        query_(builder.MakeLinear(block.query)),
        key_(builder.MakeLinear(block.key)),
        value_(builder.MakeLinear(block.value)),
        output_(builder.MakeLinear(block.attention_output)),
        gate_(builder.MakeLinear(block.gate.value())),
        up_(builder.MakeLinear(block.up)),
        down_(builder.MakeLinear(block.down)) {}

  int dropout_sites() const override { return 1; }

  Tensor Attend(const Tensor& residual, const TokenLayout& tokens,
                DropoutSites& sites) const override {
    const Tensor x = attention_norm_.Apply(kernels_, residual, sites.seeds);
    const Tensor queries = kernels_.Rotate(query_->Apply(x), tokens.cos_sin);
    const Tensor keys = kernels_.Rotate(key_->Apply(x), tokens.cos_sin);
    return output_
        ->Apply(kernels_.Attention(queries, keys, value_->Apply(x),
                                   tokens.attention, sites.Next()))
        .add_(residual);
  }

  Tensor FeedForward(const Tensor& residual,
                     DropoutSites& sites) const override {
    const Tensor x = feed_forward_norm_.Apply(kernels_, residual, sites.seeds);
    const auto gate = gate_->Factors();
    const auto up = up_->Factors();
    const auto down = down_->Factors();
    if (FusesFeedForward(
            block_,
            {.gate = RankOf(gate), .up = RankOf(up), .down = RankOf(down)})) {
      return kernels_.GatedFeedForward(x, *gate, *up, *down).add_(residual);
    }
    return down_->Apply(at::silu(gate_->Apply(x)) * up_->Apply(x))
        .add_(residual);
  }

 private:
  const TransformerBlock& block_;
  const Kernels& kernels_;
  NormWeights attention_norm_, feed_forward_norm_;
  std::unique_ptr<Linear> query_, key_, value_, output_, gate_, up_, down_;
};

}  // namespace

std::unique_ptr<Block> MakeBlock(const Builder& builder,
                                 const TransformerBlock& block) {
  if (block.kind == TransformerBlock::Kind::kPostNorm) {
    return std::make_unique<PostNormBlock>(builder, block);
  }
  return std::make_unique<PreNormBlock>(builder, block);
}

}  // namespace rankfold
