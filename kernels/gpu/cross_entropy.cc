// The logits exist only a chunk at a time. The gradients are made in the same
// pass, because forming the logits again would cost a third more.

#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/mm.h>

#include <algorithm>
#include <utility>

#include "kernels/gpu/operations.h"
#include "kernels/gpu_limits.h"
#include "kernels/operators/views.h"
#include "kernels/stored_numbers.h"

namespace rankfold::fused::gpu {
namespace {

using at::Tensor;

// With fewer, the casts would cost more than BF16 saves.
constexpr int64_t kLeastBf16Classes = 256;

// Its inputs are the features, the weight and the bias.
class CrossEntropyOperation : public Operation {
 public:
  CrossEntropyOperation(const Context& context, Tensor labels)
      : Operation(context), labels_(std::move(labels)) {}

  Tensors Forward() override {
    const int64_t rows = inputs_[0].value.size(0);
    const int64_t classes = inputs_[1].value.size(0);
    const bool bf16 = context_.bf16 && classes >= kLeastBf16Classes;
    const at::ScalarType type = bf16 ? at::kBFloat16 : at::kFloat;
    const Tensor features = std::exchange(inputs_[0].value, {}).to(type);
    Tensor weight = std::exchange(inputs_[1].value, {}).to(type);
    if (classes % 8 != 0) {
      weight = at::constant_pad_nd(weight, {0, 0, 0, 8 - classes % 8});
    }
    const Tensor& bias = inputs_[2].value;
    const int64_t* labels = labels_.const_data_ptr<int64_t>();
    TORCH_CHECK(labels_.numel() == rows, "each row needs a label");
    const Tensor counted = (labels_ >= 0).sum();
    const Tensor loss = features.new_zeros({}, at::kFloat);
    if (inputs_[0].wanted) terms_[0] = EmptyLike(features);
    const int64_t chunk =
        std::max<int64_t>(256, kMostGpuLogits / weight.size(0) / 128 * 128);
    for (int64_t begin = 0; begin == 0 || begin < rows; begin += chunk) {
      const Tensor some = features.slice(0, begin, begin + chunk);
      const Tensor gradient = some.mm(weight.t());
      cuda::Forward(context_.queue,
                    {bf16, ActivationsOf(gradient), static_cast<int>(classes),
                     bias.defined() ? View(bias, 1, classes).data : nullptr,
                     labels + begin, counted.const_data_ptr<int64_t>(),
                     loss.data_ptr<float>()});
      if (inputs_[0].wanted) {
        Tensor own = terms_[0].slice(0, begin, begin + chunk);
        at::mm_out(own, gradient, weight);
      }
      if (inputs_[1].wanted) Add(gradient.t().mm(some), classes, terms_[1]);
      if (inputs_[2].wanted) {
        Add(gradient.sum(0, /*keepdim=*/false, at::kFloat), classes, terms_[2]);
      }
    }
    return {loss};
  }

  void Backward(const Tensors& incoming) override {
    for (size_t i = 0; i < terms_.size(); ++i) {
      Input& input = inputs_[i];
      if (input.buffered) {
        input.gradient.addcmul_(terms_[i], incoming[0]);
      } else if (input.wanted) {
        input.gradient = Widened(terms_[i]).mul_(incoming[0]);
      }
    }
  }

 private:
  // Several chunks are summed in FP32.
  static void Add(const Tensor& padded, int64_t classes, Tensor& sum) {
    const Tensor term = padded.narrow(0, 0, classes);
    sum = sum.defined() ? Widened(sum).add_(term) : term;
  }

  Tensor labels_;
  // The gradients, for an incoming one of 1.
  std::array<Tensor, 3> terms_;
};

}  // namespace

Tensor CrossEntropy(const Context& context, const LazyLogits& logits,
                    const Tensor& labels) {
  return Run(
      std::make_shared<CrossEntropyOperation>(context, labels.contiguous()),
      {logits.features, logits.weight, Widened(logits.bias)})[0];
}

}  // namespace rankfold::fused::gpu
