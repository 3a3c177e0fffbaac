#include <ATen/ops/gelu.h>

#include <algorithm>
#include <string>
#include <vector>

#include "core/models/model.h"
#include "core/plan/bert_layout.h"

namespace rankfold {
namespace {

using at::Tensor;

// What the parts of a model are made from.
struct Builder {
  const v1::Plan& plan;
  LayerFactory& factory;
  Parameters& parameters;
  const Kernels& kernels;

  int width() const { return plan.spec().model().width(); }

  const v1::LayerPlan& Layer(const std::string& name) const {
    const auto found =
        std::ranges::find(plan.layers(), name, &v1::LayerPlan::name);
    TORCH_CHECK(found != plan.layers().end(), "the plan lacks ", name);
    return *found;
  }
  std::unique_ptr<Linear> MakeLinear(const std::string& name) const {
    return factory.MakeLinear(Layer(name));
  }
  const Parameter& Table(const std::string& name, int rows) const {
    return parameters.AddNormal(name + ".weight", Role::kMatrix,
                                {rows, width()}, kDenseDeviation);
  }
};

class LayerNorm {
 public:
  LayerNorm(const Builder& builder, const std::string& name)
      : weight_(builder.parameters.AddConstant(name + ".weight",
                                               builder.width(), 1)),
        bias_(builder.parameters.AddConstant(name + ".bias", builder.width(),
                                             0)) {}

  Norm Get() const { return {weight_.value, bias_.value, bert::kNormEpsilon}; }

 private:
  const Parameter& weight_;
  const Parameter& bias_;
};

// Hands out dropout sites in the order of use.
struct DropoutSites {
  Tensor keys;
  double probability;
  int64_t next = 0;

  Dropout Next() { return {keys, probability, next++}; }
};

class Block {
 public:
  Block(const Builder& builder, const bert::BlockNames& names)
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

class BertClassifier : public Model {
 public:
  explicit BertClassifier(const Builder& builder)
      : spec_(builder.plan.spec().model()),
        max_length_(builder.plan.spec().data().max_length()),
        kernels_(builder.kernels),
        words_(builder.factory.MakeEmbedding(builder.Layer(bert::kWords))),
        positions_(builder.Table(bert::kPositions, spec_.positions())),
        types_(builder.Table(bert::kTypes, bert::kTokenTypes)),
        norm_(builder, bert::kEmbeddingNorm),
        pooler_(builder.MakeLinear(bert::kPooler)),
        classifier_(
            MakeDenseLinear(PlanDense(bert::kClassifier, spec_.width(),
                                      builder.plan.data().labels_size()),
                            builder.parameters)) {
    for (int block = 0; block < spec_.blocks(); ++block) {
      blocks_.emplace_back(builder, bert::BlockNames(block));
    }
  }

  Tensor Logits(const Batch& batch, bool training) const override {
    DropoutSites sites{batch.keys, training ? spec_.dropout() : 0};
    Tensor x = kernels_.EmbeddingNorm(
        words_->Lookup(batch.ids), {positions_.value, batch.positions},
        {types_.value, batch.types}, norm_.Get(), sites.Next());
    AttentionLayout layout{.offsets = batch.offsets,
                           .heads = spec_.heads(),
                           .longest = max_length_};
    for (const Block& block : blocks_) {
      // The head reads only each row's first token.
      if (&block == &blocks_.back()) {
        layout.first_only = true;
        sites.keys =
            batch.keys.index_select(0, FirstTokens(batch.offsets, x.size(0)));
      }
      x = block.Attend(x, layout, sites);
      x = block.FeedForward(x, sites);
    }
    return classifier_->Apply(
        kernels_.Drop(pooler_->Apply(x).tanh(), sites.Next()));
  }

 private:
  v1::ModelSpec spec_;
  int max_length_;
  const Kernels& kernels_;
  std::unique_ptr<Embedding> words_;
  const Parameter& positions_;
  const Parameter& types_;
  LayerNorm norm_;
  std::unique_ptr<Linear> pooler_, classifier_;
  std::vector<Block> blocks_;
};

}  // namespace

std::unique_ptr<Model> MakeBertClassifier(const v1::Plan& plan,
                                          LayerFactory& factory,
                                          Parameters& parameters,
                                          const Kernels& kernels) {
  return std::make_unique<BertClassifier>(
      Builder{plan, factory, parameters, kernels});
}

}  // namespace rankfold
