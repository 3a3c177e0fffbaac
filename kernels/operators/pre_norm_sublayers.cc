// The two fused halves of a factorised LLaMA block.

#include "kernels/cpu/pre_norm.h"
#include "kernels/operators/views.h"

namespace rankfold::fused {
namespace {

using at::Tensor;

// x + middle(norm(x) * a) * b. Its tensors are x, the norm's weight, a and b,
// and then those of `Middle`, whose first Middle::kWeights have gradients.
template <typename Middle>
class PreNormSublayer {
 public:
  PreNormSublayer(at::TensorList t, at::IntArrayRef integers,
                  at::ArrayRef<double> reals)
      : inputs_(t.slice(0, kOuter + Middle::kWeights)),
        x_(t[0]),
        projection_{View(x_),
                    {View(t[1], 1, x_.size(1)).data, nullptr,
                     static_cast<float>(reals.at(0))},
                    View(t[2], x_.size(1), t[2].size(1))},
        b_(View(t[3], t[3].size(0), x_.size(1))),
        middle_(t.slice(kOuter, Middle::kInputs), integers, reals.slice(1)) {}

  Tensors Run() const {
    const Tensor before = x_.new_empty({x_.size(0), projection_.a.columns});
    const Tensor after = x_.new_zeros({x_.size(0), b_.rows});
    cpu::Forward(projection_, View(before));
    middle_.Run(before, after);
    return {Output(after), before, after};
  }

  Tensor Output(const Tensor& after) const {
    Tensor output = EmptyLike(x_);
    cpu::Forward(Expansion(after), View(output));
    return output;
  }

  Tensors RunBackward(at::TensorList rest) const {
    Tensors out;
    for (const Tensor& input : inputs_) out.push_back(EmptyLike(input));
    const ConstMatrix incoming = View(rest.at(2), x_.size(0), x_.size(1));
    const Tensor before = ZerosLike(rest[0]);
    const Tensor after = EmptyLike(rest[1]);
    cpu::Backward(Expansion(rest[1]), incoming, View(after), View(out[3]));
    middle_.RunBackward(rest[0], after, before,
                        at::TensorList(out).slice(kOuter));
    cpu::Backward(projection_, View(before, x_.size(0), projection_.a.columns),
                  incoming, {View(out[0]), View(out[1]), View(out[2])});
    return out;
  }

  static constexpr size_t kOuter = 4;
  static constexpr size_t kInputs = kOuter + Middle::kInputs;

 private:
  cpu::ResidualExpansion Expansion(const Tensor& after) const {
    return {View(after, x_.size(0), b_.rows), b_, View(x_)};
  }

  at::TensorList inputs_;
  const Tensor& x_;
  cpu::NormedProjection projection_;
  ConstMatrix b_;
  Middle middle_;
};

// The inner factors of the query, key, value and output; then the angles, the
// rows' offsets and dropout's seeds.
class RotaryMiddle {
 public:
  RotaryMiddle(at::TensorList t, at::IntArrayRef integers,
               at::ArrayRef<double> reals)
      : t_(t),
        causal_(integers.at(0) != 0),
        site_(integers.at(1)),
        probability_(reals.at(0)) {
    const int64_t width = t[4].size(1);
    const int64_t keys = t[1].size(1);
    TORCH_CHECK(width > 0 && width % 2 == 0 && keys > 0 && keys % width == 0 &&
                    t[0].size(1) > 0 && t[0].size(1) % keys == 0,
                "rotary attention needs whole heads of an even width");
  }

  void Run(const Tensor& before, const Tensor& after) const {
    cpu::Forward(Layer(before), View(after, before.size(0), t_[3].size(1)));
  }

  void RunBackward(const Tensor& before, const Tensor& incoming,
                   const Tensor& outgoing, at::TensorList weights) const {
    cpu::Backward(Layer(before), View(incoming, before.size(0), t_[3].size(1)),
                  Views<float>(outgoing, weights));
  }

  static constexpr size_t kWeights = 4;
  static constexpr size_t kInputs = 7;

 private:
  template <typename T>
  static cpu::RotaryFactors<T> Views(const Tensor& thin, at::TensorList t) {
    return {
        View(thin, thin.size(0), t[0].size(0) + t[1].size(0) + t[2].size(0)),
        View(t[0]), View(t[1]), View(t[2], t[2].size(0), t[1].size(1)),
        View(t[3], t[0].size(1), t[3].size(1))};
  }

  cpu::RotaryAttention Layer(const Tensor& before) const {
    const int64_t tokens = before.size(0);
    return {Views<const float>(before, t_), View(t_[4], tokens, t_[4].size(1)),
            LayoutOf(t_[5], tokens, /*first_only=*/false),
            DropoutOf(t_[6], tokens, probability_, site_), causal_};
  }

  at::TensorList t_;
  bool causal_;
  int64_t site_;
  double probability_;
};

// The inner factors of the gate, up and down.
class GatedMiddle {
 public:
  GatedMiddle(at::TensorList t, at::IntArrayRef integers,
              at::ArrayRef<double> reals)
      : t_(t) {}

  void Run(const Tensor& before, const Tensor& after) const {
    PassesFor(before).Forward(GatedViews<const float>(before, t_),
                              View(after, before.size(0), t_[2].size(1)));
  }

  void RunBackward(const Tensor& before, const Tensor& incoming,
                   const Tensor& outgoing, at::TensorList weights) const {
    PassesFor(before).Backward(GatedViews<const float>(before, t_),
                               View(incoming, before.size(0), t_[2].size(1)),
                               GatedViews<float>(outgoing, weights));
  }

  static constexpr size_t kWeights = 3;
  static constexpr size_t kInputs = 3;

 private:
  at::TensorList t_;
};

using RotarySublayer = PreNormSublayer<RotaryMiddle>;

const auto kRotarySublayer = Register<RotarySublayer>("rotary_sublayer");
const auto kRotaryAgain =
    RegisterAgain<RotarySublayer>("rotary_sublayer_again");
const auto kGatedSublayer =
    Register<PreNormSublayer<GatedMiddle>>("gated_sublayer");

}  // namespace
}  // namespace rankfold::fused
