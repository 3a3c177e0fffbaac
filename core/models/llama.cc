#include <ATen/TensorOperators.h>
#include <ATen/ops/silu.h>

#include "core/models/builder.h"

namespace rankfold {
namespace {

using at::Tensor;

class Block {
 public:
  Block(const Builder& builder, const LlamaNames::Block& names)
      : kernels_(builder.kernels),
        epsilon_(builder.model().norm_epsilon()),
        attention_norm_(builder.NormWeight(names.attention_norm)),
        feed_forward_norm_(builder.NormWeight(names.feed_forward_norm)),
        query_(builder.MakeLinear(names.query)),
        key_(builder.MakeLinear(names.key)),
        value_(builder.MakeLinear(names.value)),
        mix_(builder.MakeLinear(names.output)),
        gate_(builder.MakeLinear(names.gate)),
        up_(builder.MakeLinear(names.up)),
        down_(builder.MakeLinear(names.down)) {}

  // Rotation differs at each position, so this cannot stay in rank space.
  Tensor Attend(const Tensor& residual, const Tensor& turns,
                const AttentionLayout& layout, const Dropout& dropout) const {
    const Tensor x =
        kernels_.RmsNorm(residual, ValueOf(&attention_norm_), epsilon_);
    const Tensor queries = kernels_.Rotate(query_->Apply(x), turns);
    const Tensor keys = kernels_.Rotate(key_->Apply(x), turns);
    return mix_
        ->Apply(kernels_.Attention(queries, keys, value_->Apply(x), layout,
                                   dropout))
        .add_(residual);
  }

  Tensor FeedForward(const Tensor& residual) const {
    const Tensor x =
        kernels_.RmsNorm(residual, ValueOf(&feed_forward_norm_), epsilon_);
    const auto gate = gate_->Factors();
    const auto up = up_->Factors();
    const auto down = down_->Factors();
    if (gate && up && down) {
      return kernels_.GatedFeedForward(x, *gate, *up, *down).add_(residual);
    }
    return down_->Apply(at::silu(gate_->Apply(x)) * up_->Apply(x))
        .add_(residual);
  }

 private:
  const Kernels& kernels_;
  double epsilon_;
  const Parameter& attention_norm_;
  const Parameter& feed_forward_norm_;
  std::unique_ptr<Linear> query_, key_, value_, mix_, gate_, up_, down_;
};

class Llama : public Model {
 public:
  Llama(const Builder& builder, const LlamaNames& names)
      : spec_(builder.model()),
        recompute_(builder.plan.spec().training().recompute()),
        kernels_(builder.kernels),
        turns_(Sinusoids(builder.plan.spec().data().max_length(),
                         spec_.width() / spec_.heads(), spec_.rope_theta())
                   .to(builder.parameters.device())),
        words_(builder.MakeEmbedding(names.words)),
        norm_(builder.NormWeight(names.norm)),
        head_(spec_.tie_embeddings() ? nullptr
                                     : builder.MakeLinear(names.head)) {
    for (const LlamaNames::Block& block : names.blocks) {
      blocks_.emplace_back(builder, block);
    }
  }

  Logits Forward(const Batch& batch, bool training) const override {
    DropoutSites sites{batch.keys, training ? spec_.dropout() : 0};
    const AttentionLayout layout{.offsets = batch.offsets,
                                 .heads = spec_.heads(),
                                 .longest = turns_.size(0),
                                 .causal = true};
    const Tensor turns = turns_.index_select(0, batch.positions);
    Tensor x = words_->Lookup(batch.ids);
    for (const Block& block : blocks_) {
      // The backward pass needs the last block's activations at once.
      x = RunBlock(
          recompute_ && &block != &blocks_.back(), x,
          [&block, turns, layout, dropout = sites.Next()](const Tensor& input) {
            return block.FeedForward(
                block.Attend(input, turns, layout, dropout));
          });
    }
    x = kernels_.RmsNorm(x, ValueOf(&norm_), spec_.norm_epsilon());
    return head_ == nullptr ? Logits{x, words_->Table()} : head_->Unformed(x);
  }

 private:
  v1::ModelSpec spec_;
  bool recompute_;
  const Kernels& kernels_;
  Tensor turns_;
  std::unique_ptr<Embedding> words_;
  const Parameter& norm_;
  std::unique_ptr<Linear> head_;
  std::vector<Block> blocks_;
};

}  // namespace

std::unique_ptr<Model> MakeLlama(const Builder& builder) {
  return std::make_unique<Llama>(builder, LlamaNames(builder.plan.spec()));
}

}  // namespace rankfold
