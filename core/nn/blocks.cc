#include "core/nn/blocks.h"

#include "core/schema/fusion.h"

namespace rankfold {
namespace {

using at::Tensor;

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
    if (FusesAttention(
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
        output_->Apply(kernels_.Attention(queries, keys, value_->Apply(x),
                                          tokens.attention, sites.Next())),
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

}  // namespace

std::unique_ptr<Block> MakeBlock(const Builder& builder,
                                 const TransformerBlock& block) {
  if (block.kind == TransformerBlock::Kind::kPostNorm) {
    return std::make_unique<PostNormBlock>(builder, block);
  }
  return std::make_unique<PreNormBlock>(builder, block);
}

}  // namespace rankfold
