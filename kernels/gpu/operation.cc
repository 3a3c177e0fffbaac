#include "kernels/gpu/operation.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <torch/csrc/autograd/custom_function.h>

#include <limits>
#include <numeric>
#include <utility>

#include "kernels/autocast.h"
#include "kernels/number_formats.h"

namespace rankfold::fused::gpu {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;

// The entries of a token that share an FP8 scale, where the width allows.
constexpr int64_t kScaledEntries = 64;

bool IsAligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0;
}

struct Holder : torch::CustomClassHolder {
  std::shared_ptr<Operation> operation;
};

Holder& HolderOf(AutogradContext& context) {
  return static_cast<Holder&>(*context.saved_data["holder"].toCapsule());
}

}  // namespace

class Node : public torch::autograd::Function<Node> {
 public:
  // NOLINTNEXTLINE(readability-identifier-naming): autograd's name.
  static Tensors forward(AutogradContext* context, at::TensorList followed,
                         const c10::intrusive_ptr<Holder>& holder) {
    context->saved_data["holder"] = c10::IValue::make_capsule(holder);
    return holder->operation->Forward();
  }

  // NOLINTNEXTLINE(readability-identifier-naming): autograd's name.
  static Tensors backward(AutogradContext* context, Tensors incoming) {
    const auto operation = std::move(HolderOf(*context).operation);
    TORCH_CHECK(operation != nullptr, "a backward pass cannot run twice");
    const Autocast off(incoming[0].device(), false);
    for (Tensor& gradient : incoming) gradient = Aligned(gradient.contiguous());
    operation->Backward(incoming);
    Tensors gradients;
    for (const Input& input : operation->inputs_) {
      if (input.wanted && !input.buffered) gradients.push_back(input.gradient);
    }
    // For the holder.
    gradients.emplace_back();
    return gradients;
  }
};

cuda::Destination Input::Gradient() {
  if (!wanted) return {};
  if (!buffered) gradient = value.new_empty(value.sizes());
  return {gradient.data_ptr(), Numbers().bf16, buffered};
}

cuda::Numbers Input::Numbers() const {
  if (!value.defined()) return {};
  const bool bf16 = value.scalar_type() == at::kBFloat16;
  return {bf16 ? value.const_data_ptr() : value.const_data_ptr<float>(), bf16};
}

void Operation::SaveActivation() {
  const Tensor x = std::move(inputs_[0].value);
  if (!recording_ || source_ != nullptr) return;
  if (context_.saved != SavedAs::kFp8) {
    saved_ = context_.saved == SavedAs::kBf16 ? x.to(at::kBFloat16) : x;
    return;
  }
  const Tensor groups =
      x.unflatten(1, {-1, std::gcd(x.size(1), kScaledEntries)});
  scales_ = at::linalg_vector_norm(
                groups, std::numeric_limits<double>::infinity(), 2, true)
                .div_(kFp8Most)
                .clamp_min_(std::numeric_limits<float>::min());
  saved_ = (groups / scales_).to(at::kFloat8_e4m3fn);
}

Tensor Operation::RestoreActivation() const {
  if (source_ != nullptr) return source_->Repeat();
  const Tensor x = saved_.to(context_.type());
  return scales_.defined() ? x.mul_(scales_).flatten(1) : x;
}

Tensors Run(const std::shared_ptr<Operation>& operation,
            const Tensors& inputs) {
  Tensors followed;
  for (const Tensor& given : inputs) {
    Input& input = operation->inputs_.emplace_back();
    if (!given.defined()) continue;
    input.value = given.detach().contiguous();
    input.wanted = at::GradMode::is_enabled() && given.requires_grad();
    // A node exists only if autograd follows some input.
    input.buffered = input.wanted && !followed.empty() && given.is_leaf() &&
                     given.grad().defined() && given.grad().is_contiguous();
    if (input.buffered) {
      input.gradient = given.grad();
    } else if (input.wanted) {
      followed.push_back(given);
    }
  }
  const Autocast off(inputs[0].device(), false);
  if (followed.empty()) {
    const at::NoGradGuard no_gradients;
    return operation->Forward();
  }
  operation->recording_ = true;
  if (auto* node = dynamic_cast<torch::autograd::CppNode<Node>*>(
          inputs[0].grad_fn().get())) {
    const auto& source = HolderOf(node->ctx_).operation;
    if (source != nullptr && source->repeatable()) operation->source_ = source;
  }
  const auto holder = c10::make_intrusive<Holder>();
  holder->operation = operation;
  return Node::apply(at::TensorList(followed), holder);
}

Tensor Aligned(const Tensor& tensor) {
  return IsAligned(tensor) ? tensor : tensor.clone();
}

cuda::Activations ActivationsOf(const Tensor& matrix) {
  TORCH_CHECK(matrix.is_contiguous() && matrix.dim() == 2 && IsAligned(matrix),
              "a CUDA kernel needs a contiguous and aligned matrix");
  // With room for the tiles that overhang its end.
  TORCH_CHECK_WITH(OutOfMemoryError, matrix.numel() < int64_t{15} << 27,
                   "a CUDA kernel takes at most 2 billion entries");
  return {matrix.data_ptr(), static_cast<int>(matrix.size(0)),
          static_cast<int>(matrix.size(1))};
}

}  // namespace rankfold::fused::gpu
