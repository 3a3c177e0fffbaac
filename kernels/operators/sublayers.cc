// The two fused halves of a transformer block. Each projects x to a thin
// matrix, works in rank space, and expands the result into the residual sum.

#include "kernels/kernels.h"
#include "kernels/operators/views.h"

namespace rankfold::fused {
namespace {

using at::Tensor;

// `weights` is b, its bias, and the norm's weight and bias.
ResidualNorm ResidualNormOf(const Tensor& thin, at::TensorList weights,
                            const Tensor& residual, double epsilon,
                            const TokenDropout& dropout) {
  const int64_t width = residual.size(1);
  return {View(thin, residual.size(0), thin.size(1)),
          View(weights[0], thin.size(1), width),
          View(weights[1], 1, width).data,
          View(residual),
          NormOf(weights[2], weights[3], width, epsilon),
          dropout};
}

struct OutputGradients {
  Tensor thin, residual, b, bias, norm;
};

OutputGradients ResidualNormBackward(const ResidualNorm& layer,
                                     const Tensor& incoming) {
  const int64_t width = layer.b.columns;
  OutputGradients out{
      incoming.new_empty({layer.input.rows, layer.b.rows}), EmptyLike(incoming),
      incoming.new_empty({layer.b.rows, width}), incoming.new_empty({width}),
      incoming.new_empty({2, width})};
  PassesFor(incoming).Backward(layer, View(incoming, layer.input.rows, width),
                               {View(out.thin), View(out.b), View(out.bias),
                                View(out.residual), View(out.norm)});
  return out;
}

Tensor Projected(const Tensor& x, const Tensor& a) {
  Tensor thin = x.new_empty({x.size(0), a.size(1)});
  PassesFor(x).Project(View(x), View(a, x.size(1), a.size(1)), View(thin));
  return thin;
}

class FeedForwardSublayer {
 public:
  FeedForwardSublayer(at::TensorList t, at::IntArrayRef integers,
                      at::ArrayRef<double> reals)
      : x_(t.at(0)),
        a_(t.at(1)),
        up_(t.at(2)),
        bias_(t.at(3)),
        down_(t.at(4)),
        output_weights_(t.slice(5, 4)),
        epsilon_(reals.at(0)),
        dropout_(DropoutOf(t.at(9), x_.size(0), reals.at(1), integers.at(0))) {}

  Tensors Run() const {
    const Tensor before = Projected(x_, a_);
    const Tensor after = x_.new_empty({x_.size(0), down_.size(1)});
    const Tensor output = EmptyLike(x_);
    PassesFor(x_).Forward(Middle(before), View(after));
    PassesFor(x_).Forward(
        ResidualNormOf(after, output_weights_, x_, epsilon_, dropout_),
        View(output));
    return {output, before, after};
  }

  Tensors RunBackward(at::TensorList rest) const {
    const Tensor& before = rest.at(0);
    const OutputGradients end = ResidualNormBackward(
        ResidualNormOf(rest.at(1), output_weights_, x_, epsilon_, dropout_),
        rest.at(2));
    const Tensor thin = EmptyLike(before);
    const Tensor a = EmptyLike(a_);
    const Tensor up = EmptyLike(up_);
    const Tensor bias = EmptyLike(bias_);
    const Tensor down = EmptyLike(down_);
    PassesFor(x_).Backward(Middle(before), View(end.thin),
                           {View(thin), View(up), View(bias), View(down)});
    PassesFor(x_).ProjectBackward(View(x_), View(a_), View(thin),
                                  View(end.residual), View(a));
    return {end.residual, a,        up,          bias,       down,
            end.b,        end.bias, end.norm[0], end.norm[1]};
  }

  static constexpr size_t kInputs = 10;

 private:
  FeedForward Middle(const Tensor& before) const {
    const int64_t hidden = down_.size(0);
    return {View(before), View(up_, before.size(1), hidden),
            View(bias_, 1, hidden).data, View(down_)};
  }

  const Tensor &x_, &a_, &up_, &bias_, &down_;
  at::TensorList output_weights_;
  double epsilon_;
  TokenDropout dropout_;
};

class AttentionSublayer {
 public:
  AttentionSublayer(at::TensorList t, at::IntArrayRef integers,
                    at::ArrayRef<double> reals)
      : x_(t.at(0)),
        a_(t.at(1)),
        scoring_(t.at(2)),
        mixing_(t.at(3)),
        output_weights_(t.slice(4, 4)),
        heads_(integers.at(0)),
        layout_(LayoutOf(t.at(8), x_.size(0), integers.at(1) != 0)),
        firsts_(layout_.first_only ? FirstTokens(t[8], x_.size(0)) : Tensor()),
        residual_(OfQueries(x_)),
        queries_(residual_.size(0)),
        epsilon_(reals.at(0)),
        weight_dropout_(
            DropoutOf(t.at(9), queries_, reals.at(1), integers.at(2))),
        dropout_(DropoutOf(t.at(10), queries_, reals.at(2), integers.at(3))),
        query_rank_(scoring_.size(0) - 1),
        key_rank_(scoring_.size(1) / heads_),
        value_rank_(mixing_.size(0) / heads_ - 1) {}

  Tensors Run() const {
    const Tensor before = Projected(x_, a_);
    const Tensor after = x_.new_zeros({queries_, mixing_.size(1)});
    PassesFor(x_).Forward(Middle(OfQueries(before), before), View(after));
    return {Output(after), before, after};
  }

  Tensor Output(const Tensor& after) const {
    Tensor output = EmptyLike(residual_);
    PassesFor(x_).Forward(
        ResidualNormOf(after, output_weights_, residual_, epsilon_, dropout_),
        View(output));
    return output;
  }

  Tensors RunBackward(at::TensorList rest) const {
    const Tensor& before = rest.at(0);
    const OutputGradients end =
        ResidualNormBackward(ResidualNormOf(rest.at(1), output_weights_,
                                            residual_, epsilon_, dropout_),
                             rest.at(2));
    const Tensor thin = ZerosLike(before);
    const Tensor query_gradients = OfQueries(thin);
    const Tensor scoring = EmptyLike(scoring_);
    const Tensor mixing = EmptyLike(mixing_);
    PassesFor(x_).Backward(Middle(OfQueries(before), before), View(end.thin),
                           {QueryPart(query_gradients), KeyPart(thin),
                            ValuePart(thin), View(scoring), View(mixing)});
    Tensor x = end.residual;
    if (layout_.first_only) {
      thin.index_add_(0, firsts_, query_gradients);
      x = ZerosLike(x_).index_add_(0, firsts_, end.residual);
    }
    const Tensor a = EmptyLike(a_);
    PassesFor(x_).ProjectBackward(View(x_), View(a_), View(thin), View(x),
                                  View(a));
    return {x, a, scoring, mixing, end.b, end.bias, end.norm[0], end.norm[1]};
  }

  static constexpr size_t kInputs = 11;

 private:
  Tensor OfQueries(const Tensor& tokens) const {
    return layout_.first_only ? tokens.index_select(0, firsts_) : tokens;
  }

  Matrix QueryPart(const Tensor& thin) const {
    return View(thin, queries_, query_rank_ + key_rank_ + value_rank_)
        .Columns(0, query_rank_);
  }
  Matrix KeyPart(const Tensor& thin) const {
    return View(thin).Columns(query_rank_, key_rank_);
  }
  Matrix ValuePart(const Tensor& thin) const {
    return View(thin).Columns(query_rank_ + key_rank_, value_rank_);
  }

  RankAttention Middle(const Tensor& query_tokens, const Tensor& thin) const {
    return {QueryPart(query_tokens),
            KeyPart(thin),
            ValuePart(thin),
            View(scoring_, query_rank_ + 1, heads_ * key_rank_),
            View(mixing_, heads_ * (value_rank_ + 1), mixing_.size(1)),
            heads_,
            layout_,
            weight_dropout_};
  }

  const Tensor &x_, &a_, &scoring_, &mixing_;
  at::TensorList output_weights_;
  int64_t heads_;
  RowLayout layout_;
  Tensor firsts_, residual_;
  int64_t queries_;
  double epsilon_;
  TokenDropout weight_dropout_, dropout_;
  int64_t query_rank_, key_rank_, value_rank_;
};

const auto kFeedForwardSublayer =
    Register<FeedForwardSublayer>("feed_forward_sublayer");
const auto kAttentionSublayer =
    Register<AttentionSublayer>("attention_sublayer");
const auto kAttentionAgain =
    RegisterAgain<AttentionSublayer>("attention_sublayer_again");

}  // namespace
}  // namespace rankfold::fused
