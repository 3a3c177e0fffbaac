#include "core/nn/blocks.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>

#include "core/schema/fusion.h"
#include "kernels/stored_numbers.h"

namespace rankfold {
namespace {

using at::Tensor;

Tensor CausalAttention(const Kernels& kernels, const Tensor& queries,
                       const Tensor& keys, const Tensor& values,
                       const TokenLayout& tokens, const Dropout& dropout) {
  return tokens.cache == nullptr
             ? kernels.Attention(queries, keys, values, tokens.attention,
                                 dropout)
             : tokens.cache->Attend(kernels, queries, keys, values,
                                    tokens.attention, dropout);
}

// In each class, the members' order is that of the parameters.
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
    if (FusesAttention(
            block_,
            {query_->Rank(), key_->Rank(), value_->Rank(), output_->Rank()},
            x.size(1) / layout.heads)) {
      return kernels_.AttentionSublayer(x,
                                        {query_->Factors(), key_->Factors(),
                                         value_->Factors(), output_->Factors()},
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
    if (FusesFeedForward({.up = up_->Rank(), .down = down_->Rank()})) {
      return kernels_.FeedForwardSublayer(x, up_->Factors(), down_->Factors(),
                                          feed_forward_norm_.Get(),
                                          sites.Next());
    }
    return kernels_.DropAddNorm(down_->Apply(Gelu(up_->Apply(x))), x,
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
    if (tokens.cache == nullptr &&
        FusesAttention(
            block_,
            {query_->Rank(), key_->Rank(), value_->Rank(), output_->Rank()},
            tokens.cos_sin.size(1))) {
      return kernels_.RotarySublayer(residual,
                                     {query_->Factors(), key_->Factors(),
                                      value_->Factors(), output_->Factors()},
                                     attention_norm_.Get(), tokens.cos_sin,
                                     tokens.attention, sites.Next());
    }
    const Tensor x = attention_norm_.Apply(kernels_, residual, sites.seeds);
    const Tensor queries = kernels_.Rotate(query_->Apply(x), tokens.cos_sin);
    const Tensor keys = kernels_.Rotate(key_->Apply(x), tokens.cos_sin);
    return AddResidual(
        output_->Apply(CausalAttention(kernels_, queries, keys,
                                       value_->Apply(x), tokens, sites.Next())),
        residual);
  }

  Tensor FeedForward(const Tensor& residual,
                     DropoutSites& sites) const override {
    if (FusesFeedForward({.gate = gate_->Rank(),
                          .up = up_->Rank(),
                          .down = down_->Rank()})) {
      return kernels_.GatedSublayer(residual, gate_->Factors(), up_->Factors(),
                                    down_->Factors(), feed_forward_norm_.Get());
    }
    const Tensor x = feed_forward_norm_.Apply(kernels_, residual, sites.seeds);
    return AddResidual(down_->Apply(Gate(gate_->Apply(x), up_->Apply(x))),
                       residual);
  }

 private:
  const TransformerBlock& block_;
  const Kernels& kernels_;
  NormWeights attention_norm_, feed_forward_norm_;
  std::unique_ptr<Linear> query_, key_, value_, output_, gate_, up_, down_;
};

class PreNormGeluBlock : public Block {
 public:
  PreNormGeluBlock(const Builder& builder, const TransformerBlock& block)
      : kernels_(builder.kernels),
        attention_norm_(builder, block.attention_norm),
        feed_forward_norm_(builder, block.feed_forward_norm),
        inputs_(builder.MakeLinear(block.query)),
        output_(builder.MakeLinear(block.attention_output)),
        up_(builder.MakeLinear(block.up)),
        down_(builder.MakeLinear(block.down)) {}

  int dropout_sites() const override { return 3; }

  Tensor Attend(const Tensor& residual, const TokenLayout& tokens,
                DropoutSites& sites) const override {
    const std::vector<Tensor> parts =
        inputs_->Apply(attention_norm_.Apply(kernels_, residual, sites.seeds))
            .chunk(3, 1);
    const Tensor context =
        CausalAttention(kernels_, parts[0].contiguous(), parts[1].contiguous(),
                        parts[2].contiguous(), tokens, sites.Next());
    return residual +
           kernels_.Drop(Widened(output_->Apply(context)), sites.Next());
  }

  Tensor FeedForward(const Tensor& residual,
                     DropoutSites& sites) const override {
    const Tensor x = feed_forward_norm_.Apply(kernels_, residual, sites.seeds);
    return residual +
           kernels_.Drop(Widened(down_->Apply(at::gelu(up_->Apply(x), "tanh"))),
                         sites.Next());
  }

 private:
  const Kernels& kernels_;
  NormWeights attention_norm_, feed_forward_norm_;
  std::unique_ptr<Linear> inputs_, output_, up_, down_;
};

class PreNormGegluBlock : public Block {
 public:
  PreNormGegluBlock(const Builder& builder, const TransformerBlock& block)
      : reach_(block.reach),
        kernels_(builder.kernels),
        feed_forward_norm_(builder, block.feed_forward_norm),
        inputs_(builder.MakeLinear(block.query)),
        output_(builder.MakeLinear(block.attention_output)),
        up_(builder.MakeLinear(block.up)),
        down_(builder.MakeLinear(block.down)) {
    if (!block.attention_norm.name.empty()) {
      attention_norm_.emplace(builder, block.attention_norm);
    }
  }

  int dropout_sites() const override { return 2; }

  Tensor Attend(const Tensor& residual, const TokenLayout& tokens,
                DropoutSites& sites) const override {
    const std::vector<Tensor> parts =
        inputs_
            ->Apply(attention_norm_ ? attention_norm_->Apply(kernels_, residual,
                                                             sites.seeds)
                                    : residual)
            .chunk(3, 1);
    const Tensor& cos_sin = reach_ > 0 ? tokens.local_cos_sin : tokens.cos_sin;
    AttentionLayout layout = tokens.attention;
    if (reach_ + 1 < layout.longest) layout.reach = reach_;
    const Tensor context =
        kernels_.Attention(kernels_.Rotate(parts[0].contiguous(), cos_sin),
                           kernels_.Rotate(parts[1].contiguous(), cos_sin),
                           parts[2].contiguous(), layout, sites.Next());
    return residual +
           kernels_.Drop(Widened(output_->Apply(context)), sites.Next());
  }

  Tensor FeedForward(const Tensor& residual,
                     DropoutSites& sites) const override {
    const std::vector<Tensor> parts =
        up_->Apply(feed_forward_norm_.Apply(kernels_, residual, sites.seeds))
            .chunk(2, 1);
    return residual + Widened(down_->Apply(at::gelu(parts[0]) * parts[1]));
  }

 private:
  int64_t reach_;
  const Kernels& kernels_;
  NormWeights feed_forward_norm_;
  std::unique_ptr<Linear> inputs_, output_, up_, down_;
  std::optional<NormWeights> attention_norm_;
};

}  // namespace

std::unique_ptr<Block> MakeBlock(const Builder& builder,
                                 const TransformerBlock& block) {
  if (block.kind == TransformerBlock::Kind::kPostNorm) {
    return std::make_unique<PostNormBlock>(builder, block);
  }
  if (block.kind == TransformerBlock::Kind::kPreNormGelu) {
    return std::make_unique<PreNormGeluBlock>(builder, block);
  }
  if (block.kind == TransformerBlock::Kind::kPreNormGeglu) {
    return std::make_unique<PreNormGegluBlock>(builder, block);
  }
  return std::make_unique<PreNormBlock>(builder, block);
}

}  // namespace rankfold
