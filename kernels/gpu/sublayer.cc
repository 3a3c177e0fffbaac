// A sublayer packs its factors, projects its input to thin matrices, works on
// those, and expands the result into the residual sum.

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "kernels/gpu/operations.h"
#include "kernels/gpu_limits.h"
#include "kernels/operators/views.h"

namespace rankfold::fused::gpu {
namespace {

using at::Tensor;
using Kind = cuda::Packing::Kind;

int RoundedUp(int64_t size, int unit) {
  return static_cast<int>((size + unit - 1) / unit * unit);
}

int64_t LargestRank(const Sublayer& sublayer) {
  int64_t rank = 0;
  for (const LowRank& layer : sublayer.layers) {
    rank = std::max(rank, layer.b.size(0));
  }
  return rank;
}

int64_t RotaryWidth(const Sublayer& sublayer) {
  const auto& attention = sublayer.attention;
  return attention && attention->cos_sin.defined() ? attention->cos_sin.size(1)
                                                   : 0;
}

// Its inputs are x, the norm's weight and bias, and each layer's a, b and bias.
class SublayerOperation : public Operation {
 public:
  SublayerOperation(const Context& context, const Tensor& x, Sublayer sublayer)
      : Operation(context),
        format_{context.bf16,
                LargestRank(sublayer) < 32 && RotaryWidth(sublayer) <= 32 ? 32
                                                                          : 64},
        tokens_(x.size(0)),
        width_(x.size(1)),
        groups_(static_cast<int>(sublayer.layers.size()) - 1),
        inner_width_(sublayer.layers[0].b.size(1)),
        layer_norm_(sublayer.norm.bias.defined()),
        epsilon_(static_cast<float>(sublayer.norm.epsilon)),
        dropout_(std::move(sublayer.dropout)),
        attention_(std::move(sublayer.attention)) {}

  Tensors Forward() override {
    const Tensor x = inputs_[0].value;
    const int rank = format_.rank;
    if (attention_ && attention_->layout.first_only) {
      firsts_ = FirstTokens(attention_->layout.offsets, tokens_);
      first_rows_ = x.index_select(0, firsts_);
    }
    const Tensor& residual = firsts_.defined() ? first_rows_ : x;
    const int64_t outputs = residual.size(0);
    const Tensor sums = x.new_empty({outputs, rank}, at::kFloat);
    const Tensor projection = x.new_empty({width_, int64_t{groups_} * rank});
    const Tensor ones = x.new_empty({projection.size(1)});
    Pack(projection, ones, sums);
    thin_ = layer_norm_ ? ones.addmm(x, projection) : x.mm(projection);
    after_ = x.new_empty({outputs, rank});
    states_ = x.new_empty({outputs, sizeof(cuda::TokenState)}, at::kByte);
    if (layer_norm_) {
      kept_ =
          x.new_empty({RoundedUp(outputs, 16), PaddedWidth() / 8}, at::kByte);
    } else {
      cuda::ScaleByRms(context_.queue, Wide(x), ActivationsOf(thin_));
    }
    if (attention_) {
      query_states_ = x.new_empty(
          {attention_->layout.heads, outputs, sizeof(cuda::QueryState)},
          at::kByte);
      cuda::Forward(context_.queue, ThinAttention(), sums.data_ptr<float>());
    } else {
      cuda::Forward(context_.queue, ThinFeedForward(), sums.data_ptr<float>());
    }
    Tensor output = Expanded(residual, sums.data_ptr<float>());
    SaveActivation();
    return {std::move(output)};
  }

  bool repeatable() const override { return attention_.has_value(); }

  Tensor Repeat() override {
    return Expanded(firsts_.defined() ? first_rows_ : RestoreActivation(),
                    nullptr);
  }

  void Backward(const Tensors& outputs) override {
    const cuda::Queue& queue = context_.queue;
    const Tensor& incoming = outputs[0];
    const Tensor x = RestoreActivation();
    const cuda::WideLayer wide = Wide(firsts_.defined() ? first_rows_ : x);
    // One launch zeroes all three.
    const std::array<int64_t, 3> sizes = {thin_.numel(), operands_.numel(),
                                          2 * int64_t{PaddedWidth()}};
    const Tensor all_sums =
        x.new_zeros({sizes[0] + sizes[1] + sizes[2]}, at::kFloat);
    auto* thin_sums = all_sums.data_ptr<float>();
    float* operand_sums = thin_sums + sizes[0];
    float* norm_sums = operand_sums + sizes[1];

    const Tensor after_gradient =
        layer_norm_ ? EmptyLike(after_) : incoming.mm(expansion_);
    if (layer_norm_) {
      cuda::NormBackward(queue, wide, ActivationsOf(incoming),
                         ActivationsOf(after_gradient));
    }
    const cuda::ThinGradients middle{
        ActivationsOf(after_gradient), thin_sums,
        operand_sums + int64_t{FirstInnerRow()} * format_.rank};
    if (attention_) {
      cuda::Backward(queue, ThinAttention(), middle);
    } else {
      cuda::Backward(queue, ThinFeedForward(), middle);
    }
    const Tensor thin_gradient = EmptyLike(thin_);
    cuda::RoundThinGradient(queue, wide, ActivationsOf(thin_), thin_sums,
                            ActivationsOf(thin_gradient));
    inputs_[0].gradient = EmptyLike(x);
    const cuda::WideGradients gradients{
        ActivationsOf(incoming), ActivationsOf(thin_gradient),
        ActivationsOf(inputs_[0].gradient), operand_sums, norm_sums};
    if (firsts_.defined()) {
      BackwardToFirstTokens(x, wide, gradients);
    } else {
      cuda::WideBackward(queue, wide, gradients);
    }
    Unpack(operand_sums, norm_sums);
  }

 private:
  // The norm has only the first tokens, and the projection has all.
  void BackwardToFirstTokens(const Tensor& x, cuda::WideLayer wide,
                             cuda::WideGradients gradients) {
    const Tensor of_firsts = EmptyLike(first_rows_);
    cuda::WideGradients norm = gradients;
    norm.thin = {gradients.thin.data, 0, format_.rank};
    norm.x = ActivationsOf(of_firsts);
    cuda::WideBackward(context_.queue, wide, norm);
    wide.x = ActivationsOf(x);
    wide.norm = nullptr;
    wide.after.rows = gradients.incoming.rows = 0;
    cuda::WideBackward(context_.queue, wide, gradients);
    inputs_[0].gradient.index_add_(0, firsts_, of_firsts);
  }

  Tensor Expanded(const Tensor& residual, const float* sums) const {
    Tensor output = EmptyLike(residual);
    cuda::Expand(context_.queue, Wide(residual), sums, ActivationsOf(output));
    return output;
  }

  int PaddedWidth() const { return RoundedUp(width_, 16); }
  int FirstInnerRow() const { return (groups_ + 1) * PaddedWidth(); }
  int HeadWidth() const {
    return static_cast<int>(inner_width_ / attention_->layout.heads);
  }
  // The heads that share their keys and values.
  int Group() const {
    return static_cast<int>(inner_width_ / LayerInput(1, 1).value.size(1));
  }
  const Input& LayerInput(int layer, int part) const {
    return inputs_[3 + 3 * layer + part];
  }

  // A layer's a, or with `second` its b and bias.
  cuda::Factor FactorOf(int layer, bool second, int64_t wide, bool backward,
                        bool with_bias = true) {
    Input& input = inputs_[3 + 3 * layer + (second ? 1 : 0)];
    const int64_t rank = LayerInput(layer, 1).value.size(0);
    const Matrix matrix =
        second ? View(input.value, rank, wide) : View(input.value, wide, rank);
    cuda::Factor factor{matrix.data, static_cast<int>(wide),
                        static_cast<int>(rank),
                        second ? 1 : static_cast<int>(rank),
                        second ? static_cast<int>(wide) : 1};
    if (backward) {
      TORCH_CHECK(!input.buffered, "a merged factor is not a leaf");
      factor.gradient = static_cast<float*>(input.Gradient().data);
    }
    Input& bias = inputs_[3 + 3 * layer + 2];
    if (!second || !with_bias || !bias.value.defined()) return factor;
    TORCH_CHECK(bias.value.numel() == wide, "a bias must match its layer");
    factor.bias = bias.Numbers();
    if (backward) factor.bias_gradient = bias.Gradient();
    return factor;
  }

  // Of attention, in the order of ThinAttention::operands.
  void AddHeads(cuda::SublayerWeights& weights, bool backward) {
    const int rows = static_cast<int>(attention_->layout.heads) * format_.rank;
    const int64_t shared = inner_width_ / Group();
    const auto scale =
        static_cast<float>(std::numbers::log2e / std::sqrt(HeadWidth()));
    const cuda::Factor query = FactorOf(0, true, inner_width_, backward);
    // Its bias cancels in the softmax.
    const cuda::Factor key = FactorOf(1, true, shared, backward, false);
    const auto add = [&](Kind kind, const cuda::Factor& factor,
                         const cuda::Factor& other, int own_rows, float times) {
      weights.operands[weights.count++] = {
          kind, factor, other, own_rows, HeadWidth(), Group(), times};
    };
    const bool rotary = attention_->cos_sin.defined();
    add(rotary ? Kind::kRotary : Kind::kFolded, rotary ? query : key,
        rotary ? cuda::Factor{} : query, rows, scale);
    add(Kind::kFolded, FactorOf(2, true, shared, backward),
        FactorOf(3, false, inner_width_, backward), rows, 1);
    if (rotary) add(Kind::kRotary, key, {}, rows / Group(), 1);
  }

  // All but the addresses of the operands and their sums.
  cuda::SublayerWeights Weights(bool backward) {
    cuda::SublayerWeights weights{.groups = groups_};
    const auto add = [&](int layer, bool second, int64_t wide, int rows) {
      weights.operands[weights.count++] = {
          .kind = Kind::kPlain,
          .factor = FactorOf(layer, second, wide, backward),
          .rows = rows,
          .multiplier = 1};
    };
    for (int layer = 0; layer <= groups_; ++layer) {
      add(layer, layer == groups_, width_, PaddedWidth());
      if (!layer_norm_ && layer < groups_) {
        weights.operands[layer].factor.scale = inputs_[1].Numbers();
      }
    }
    if (attention_) {
      AddHeads(weights, backward);
      return weights;
    }
    for (int layer = 0; layer <= groups_; ++layer) {
      add(layer, layer < groups_, inner_width_,
          RoundedUp(inner_width_, cuda::ThinFeedForward::kRowUnit));
    }
    return weights;
  }

  static void* RowAt(const Tensor& matrix, int64_t row, int64_t column = 0) {
    return static_cast<char*>(matrix.data_ptr()) +
           (row * matrix.size(1) + column) * matrix.element_size();
  }

  void Pack(const Tensor& projection, const Tensor& ones, const Tensor& sums) {
    cuda::SublayerWeights weights = Weights(/*backward=*/false);
    const std::span operands(weights.operands, weights.count);
    const int64_t rank = format_.rank;
    int64_t rows = 0;
    for (const cuda::Packing& operand : operands) rows += operand.rows;
    operands_ = ones.new_empty({rows, rank});
    if (!attention_) {
      transposed_ = ones.new_empty({rows - FirstInnerRow(), rank});
    }
    rows = 0;
    for (cuda::Packing& operand : operands) {
      operand.fragments = RowAt(operands_, rows);
      if (!attention_ && rows >= FirstInnerRow()) {
        operand.transposed = RowAt(transposed_, rows - FirstInnerRow());
      }
      rows += operand.rows;
    }
    for (int group = 0; group < groups_; ++group) {
      operands[group].matrix = RowAt(projection, 0, group * rank);
      operands[group].matrix_stride = groups_ * format_.rank;
    }
    if (layer_norm_) {
      norm_ = ones.new_empty({2, PaddedWidth()}, at::kFloat);
      weights.norm_weight = inputs_[1].Numbers();
      weights.norm_bias = inputs_[2].Numbers();
      weights.norm = norm_.data_ptr<float>();
      weights.ones = ones.data_ptr();
    } else {
      expansion_ = ones.new_empty({width_, rank});
      operands[groups_].matrix = expansion_.data_ptr();
      operands[groups_].matrix_stride = format_.rank;
    }
    cuda::Pack(context_.queue, format_, weights,
               {sums.data_ptr<float>(), static_cast<size_t>(sums.numel())});
  }

  void Unpack(const float* operand_sums, const float* norm_sums) {
    cuda::SublayerWeights weights = Weights(/*backward=*/true);
    for (cuda::Packing& operand : std::span(weights.operands, weights.count)) {
      operand.sums = operand_sums;
      operand_sums += int64_t{operand.rows} * format_.rank;
    }
    if (layer_norm_) weights.norm = norm_.data_ptr<float>();
    weights.norm_sums = norm_sums;
    weights.weight_gradient = inputs_[1].Gradient();
    weights.bias_gradient = inputs_[2].Gradient();
    cuda::UnpackGradients(context_.queue, format_, weights);
  }

  static TokenDropout DropoutFor(const Dropout& dropout, int64_t tokens) {
    if (dropout.probability == 0) return {};
    return DropoutOf(dropout.seeds, tokens, dropout.probability, dropout.site);
  }

  cuda::WideLayer Wide(const Tensor& residual) const {
    return {format_,
            ActivationsOf(residual),
            ActivationsOf(after_),
            operands_.data_ptr(),
            groups_,
            layer_norm_ ? norm_.data_ptr<float>() : nullptr,
            epsilon_,
            DropoutFor(dropout_, after_.size(0)),
            static_cast<cuda::TokenState*>(states_.data_ptr()),
            layer_norm_ ? kept_.data_ptr<uint8_t>() : nullptr};
  }

  cuda::ThinFeedForward ThinFeedForward() const {
    return {format_, ActivationsOf(thin_), static_cast<int>(inner_width_),
            RowAt(operands_, FirstInnerRow()), transposed_.data_ptr()};
  }

  cuda::ThinAttention ThinAttention() const {
    const auto& [layout, cos_sin, dropout] = *attention_;
    return {
        format_,
        ActivationsOf(thin_),
        RowAt(operands_, FirstInnerRow()),
        cos_sin.defined() ? View(cos_sin, tokens_, HeadWidth()).data : nullptr,
        static_cast<int>(layout.heads),
        HeadWidth(),
        Group(),
        LayoutOf(layout.offsets, tokens_, layout.first_only),
        static_cast<int>(layout.longest > 0 ? std::min(layout.longest, tokens_)
                                            : tokens_),
        layout.causal,
        DropoutFor(dropout, after_.size(0)),
        static_cast<cuda::QueryState*>(query_states_.data_ptr())};
  }

  const cuda::Format format_;
  const int64_t tokens_, width_;
  const int groups_;
  // The hidden units, or the width of all heads' queries.
  const int64_t inner_width_;
  const bool layer_norm_;
  const float epsilon_;
  const Dropout dropout_;
  const std::optional<Sublayer::Attention> attention_;
  // What Pack makes.
  Tensor operands_, transposed_, expansion_, norm_;
  Tensor thin_, after_, states_, kept_, query_states_;
  // With `first_only`: those tokens, and their rows of x.
  Tensor firsts_, first_rows_;
};

}  // namespace

bool Sublayer::Fits(const Tensor& x) const {
  const bool layer_norm = norm.bias.defined();
  const auto takes = [&](const LowRank& layer) {
    return !layer.dense() && (layer_norm || !layer.bias.defined());
  };
  if (attention && (attention->layout.reach > 0 ||
                    (attention->layout.first_only && !layer_norm))) {
    return false;
  }
  return x.size(0) > 0 && std::ranges::all_of(layers, takes) &&
         FitsGpuKernels(x.size(1), layer_norm, LargestRank(*this)) &&
         RotaryWidth(*this) <= kMostRotaryHeadWidth;
}

Tensor RunSublayer(const Context& context, const Tensor& x, Sublayer sublayer) {
  Tensors inputs = {x.to(context.type()), sublayer.norm.weight,
                    sublayer.norm.bias};
  for (const Tensor& vector : std::span(inputs).subspan(1)) {
    TORCH_CHECK(!vector.defined() || vector.numel() == x.size(1),
                "a norm must be as wide as its input");
  }
  for (const LowRank& layer : sublayer.layers) {
    inputs.insert(inputs.end(), {layer.a, layer.b, layer.bias});
  }
  if (sublayer.attention) {
    const int64_t heads = sublayer.attention->layout.heads;
    const int64_t queries = sublayer.layers[0].b.size(1);
    const int64_t keys = sublayer.layers[1].b.size(1);
    TORCH_CHECK(heads > 0 && keys > 0 && queries % heads == 0 &&
                    queries % keys == 0 && heads % (queries / keys) == 0 &&
                    RotaryWidth(sublayer) % 2 == 0,
                "the heads of the queries must divide among those of the keys");
  }
  return Run(
      std::make_shared<SublayerOperation>(context, x, std::move(sublayer)),
      inputs)[0];
}

}  // namespace rankfold::fused::gpu
