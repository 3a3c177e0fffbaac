#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/tensor.h>

#include "common/job_states.h"
#include "core/models/builder.h"

namespace rankfold {
namespace {

using at::Tensor;

class LayerNorm {
 public:
  LayerNorm(const Builder& builder, const std::string& name)
      : weight_(builder.NormWeight(name)),
        bias_(builder.parameters.AddConstant(name + ".bias",
                                             builder.model().width(), 0)),
        epsilon_(builder.model().norm_epsilon()) {}

  Norm Get() const { return {ValueOf(&weight_), ValueOf(&bias_), epsilon_}; }

 private:
  const Parameter& weight_;
  const Parameter& bias_;
  double epsilon_;
};

class Block {
 public:
  // The dropout sites of Attend and FeedForward together.
  static constexpr int kSites = 3;

  Block(const Builder& builder, const EncoderNames::Block& names)
      : kernels_(builder.kernels),
        query_(builder.MakeLinear(names.query)),
        key_(builder.MakeLinear(names.key)),
        value_(builder.MakeLinear(names.value)),
        mix_(builder.MakeLinear(names.attention_output)),
        attention_norm_(builder, names.attention_norm),
        up_(builder.MakeLinear(names.intermediate)),
        down_(builder.MakeLinear(names.output)),
        output_norm_(builder, names.output_norm) {}

  Tensor Attend(const Tensor& x, const AttentionLayout& layout,
                DropoutSites& sites) const {
    const Dropout on_weights = sites.Next();
    const Dropout on_output = sites.Next();
    const auto query = query_->Factors();
    const auto key = key_->Factors();
    const auto value = value_->Factors();
    const auto mix = mix_->Factors();
    // Rank space saves work only while the ranks are within a head's width.
    if (query && key && value && mix &&
        std::max(key->a.size(1), value->a.size(1)) * layout.heads <=
            x.size(1)) {
      return kernels_.AttentionSublayer(x, {*query, *key, *value, *mix},
                                        attention_norm_.Get(), layout,
                                        on_weights, on_output);
    }
    const Tensor asking =
        layout.first_only
            ? x.index_select(0, FirstTokens(layout.offsets, x.size(0)))
            : x;
    const Tensor context =
        kernels_.Attention(query_->Apply(asking), key_->Apply(x),
                           value_->Apply(x), layout, on_weights);
    return kernels_.DropAddNorm(mix_->Apply(context), asking,
                                attention_norm_.Get(), on_output);
  }

  Tensor FeedForward(const Tensor& x, DropoutSites& sites) const {
    const auto up = up_->Factors();
    const auto down = down_->Factors();
    if (up && down) {
      return kernels_.FeedForwardSublayer(x, *up, *down, output_norm_.Get(),
                                          sites.Next());
    }
    return kernels_.DropAddNorm(down_->Apply(at::gelu(up_->Apply(x))), x,
                                output_norm_.Get(), sites.Next());
  }

 private:
  const Kernels& kernels_;
  std::unique_ptr<Linear> query_, key_, value_, mix_;
  LayerNorm attention_norm_;
  std::unique_ptr<Linear> up_, down_;
  LayerNorm output_norm_;
};

const Parameter& Table(const Builder& builder, const std::string& name,
                       int rows) {
  return builder.parameters.AddNormal(name + ".weight", Role::kMatrix,
                                      {rows, builder.model().width()},
                                      kDenseDeviation);
}

// All but the head.
class Encoder : public Model {
 protected:
  Encoder(const Builder& builder, const EncoderNames& names)
      : spec_(builder.model()),
        max_length_(builder.plan.spec().data().max_length()),
        first_position_(IsRoberta() ? builder.plan.data().pad_id() + 1 : 0),
        recompute_(builder.plan.spec().training().recompute()),
        kernels_(builder.kernels),
        words_(builder.MakeEmbedding(names.words)),
        positions_(Table(builder, names.positions, spec_.positions())),
        types_(Table(builder, names.types, spec_.token_types())),
        norm_(builder, names.embedding_norm) {
    for (const EncoderNames::Block& block : names.blocks) {
      blocks_.emplace_back(builder, block);
    }
  }

  // The vectors of the batch's `places` or, with `first_only`, of each row's
  // first token. `sites` is left with their keys.
  Tensor Encode(const Batch& batch, bool first_only,
                DropoutSites& sites) const {
    Tensor x = kernels_.EmbeddingNorm(
        words_->Lookup(batch.ids),
        {ValueOf(&positions_), batch.positions + first_position_},
        {ValueOf(&types_), batch.types.clamp_max(spec_.token_types() - 1)},
        norm_.Get(), sites.Next());
    AttentionLayout layout{.offsets = batch.offsets,
                           .heads = spec_.heads(),
                           .longest = max_length_};
    for (const Block& block : std::span(blocks_).first(blocks_.size() - 1)) {
      x = RunBlock(recompute_, x,
                   [&block, layout,
                    first = sites.Take(Block::kSites)](const Tensor& input) {
                     DropoutSites own = first;
                     return block.FeedForward(block.Attend(input, layout, own),
                                              own);
                   });
    }
    // The last block spares the work that no head would read.
    layout.first_only = first_only;
    if (!first_only) {
      x = blocks_.back().Attend(x, layout, sites).index_select(0, batch.places);
    }
    sites.keys = batch.keys.index_select(
        0, first_only ? FirstTokens(batch.offsets, x.size(0)) : batch.places);
    if (first_only) x = blocks_.back().Attend(x, layout, sites);
    return blocks_.back().FeedForward(x, sites);
  }

  DropoutSites SitesOf(const Batch& batch, bool training) const {
    return {batch.keys, training ? spec_.dropout() : 0};
  }
  bool IsRoberta() const {
    return spec_.architecture() == v1::ModelSpec::ARCHITECTURE_ROBERTA;
  }
  const Kernels& kernels() const { return kernels_; }
  const Embedding& words() const { return *words_; }
  const Parameter& positions() const { return positions_; }

 private:
  v1::ModelSpec spec_;
  int max_length_;
  int first_position_;
  bool recompute_;
  const Kernels& kernels_;
  std::unique_ptr<Embedding> words_;
  const Parameter& positions_;
  const Parameter& types_;
  LayerNorm norm_;
  std::vector<Block> blocks_;
};

class Classifier : public Encoder {
 public:
  Classifier(const Builder& builder, const EncoderNames& names)
      : Encoder(builder, names),
        pooler_(builder.MakeLinear(names.head_dense)),
        classifier_(builder.MakeLinear(names.classifier)) {}

  Logits Forward(const Batch& batch, bool training) const override {
    DropoutSites sites = SitesOf(batch, training);
    Tensor x = Encode(batch, /*first_only=*/true, sites);
    if (IsRoberta()) x = kernels().Drop(x, sites.Next());
    return classifier_->Unformed(
        kernels().Drop(pooler_->Apply(x).tanh(), sites.Next()));
  }

 private:
  std::unique_ptr<Linear> pooler_, classifier_;
};

class MaskedLanguageModel : public Encoder {
 public:
  MaskedLanguageModel(const Builder& builder, const EncoderNames& names)
      : Encoder(builder, names),
        dense_(builder.MakeLinear(names.head_dense)),
        norm_(builder, names.head_norm),
        bias_(builder.parameters.AddConstant(
            names.head_bias, builder.plan.data().vocabulary_size(), 0)) {
    // From random positions, attention takes thousands of steps to find a
    // token's neighbours, and until then nothing is learnt.
    const Tensor table = positions().Stored().Read();
    table.narrow(1, 0, table.size(1) / 2 * 2)
        .copy_(Sinusoids(table.size(0), table.size(1), 100) *
               (2 * kDenseDeviation));
    positions().Stored().Write(table);
    const auto& tokens = builder.plan.data().label_tokens();
    if (!tokens.empty()) {
      label_tokens_ =
          at::tensor(std::vector<int64_t>(tokens.begin(), tokens.end()))
              .to(table.device());
    }
  }

  Logits Forward(const Batch& batch, bool training) const override {
    DropoutSites sites = SitesOf(batch, training);
    const Tensor x =
        at::gelu(dense_->Apply(Encode(batch, /*first_only=*/false, sites)));
    const Tensor features = kernels().DropAddNorm(x, x.new_zeros(x.sizes()),
                                                  norm_.Get(), {sites.keys});
    if (!label_tokens_.defined()) {
      return {features, words().Table(), ValueOf(&bias_)};
    }
    return {features, words().Lookup(label_tokens_),
            ValueOf(&bias_).index_select(0, label_tokens_)};
  }

 private:
  std::unique_ptr<Linear> dense_;
  LayerNorm norm_;
  const Parameter& bias_;
  // With a prompt: the only tokens that are scored, one for each label.
  Tensor label_tokens_;
};

}  // namespace

std::unique_ptr<Model> MakeEncoder(const Builder& builder) {
  const EncoderNames names(builder.plan.spec());
  if (HasMaskedHead(builder.plan.spec())) {
    return std::make_unique<MaskedLanguageModel>(builder, names);
  }
  return std::make_unique<Classifier>(builder, names);
}

}  // namespace rankfold
