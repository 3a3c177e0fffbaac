#include <algorithm>
#include <utility>

#include "kernels/gpu/operations.h"
#include "kernels/operators/views.h"
#include "kernels/stored_numbers.h"

namespace rankfold::fused::gpu {
namespace {

using at::Tensor;

// Where to add each input's FP32 gradient: its own buffer, or aligned zeros.
std::vector<float*> ZeroGradients(std::span<Input> inputs) {
  std::vector<int64_t> offsets = {0};
  for (const Input& input : inputs) {
    offsets.push_back(offsets.back() + (input.value.numel() + 3) / 4 * 4);
  }
  const Tensor all = inputs[0].value.new_zeros({offsets.back()});
  std::vector<float*> addresses;
  for (Input& input : inputs) {
    if (!input.buffered) {
      input.gradient =
          all.narrow(0, offsets[addresses.size()], input.value.numel())
              .view_as(input.value);
    }
    addresses.push_back(input.gradient.data_ptr<float>());
  }
  return addresses;
}

// A gradient buffer is aligned if its parameter is, as the two have one layout.
Tensor AlignedFp32(const Tensor& parameter) {
  return Aligned(Widened(parameter));
}

class LookUpOperation : public Operation {
 public:
  LookUpOperation(const Context& context, Tensor ids, int64_t rows)
      : Operation(context), ids_(std::move(ids)), rows_(rows) {}

  Tensors Forward() override { return {Repeat()}; }

  bool repeatable() const override { return true; }

  Tensor Repeat() override {
    const TtmLookup layer = Layer();
    Tensor output = ids_.new_empty(
        {ids_.numel(), layer.left_modes * layer.right_modes}, context_.type());
    cuda::Forward(context_.queue, layer, context_.bf16, output.data_ptr());
    return output;
  }

  void Backward(const Tensors& incoming) override {
    const std::vector<float*> sums = ZeroGradients(inputs_);
    cuda::Backward(context_.queue, Layer(), context_.bf16,
                   ActivationsOf(incoming[0]).data, sums[0], sums[1]);
  }

 private:
  TtmLookup Layer() const {
    const Tensor& left = inputs_[0].value;
    const Tensor& right = inputs_[1].value;
    return {View(left),
            View(right, right.size(0), left.size(2) * right.size(2)),
            left.size(1),
            left.size(2),
            right.size(2),
            Indices(ids_, ids_.numel(),
                    std::min(rows_, left.size(0) * right.size(0)))};
  }

  Tensor ids_;
  int64_t rows_;
};

// Its inputs are the words, the two tables, and the norm's weight and bias.
class EmbeddingNormOperation : public Operation {
 public:
  EmbeddingNormOperation(const Context& context, Tensor position_ids,
                         Tensor type_ids, double epsilon, Dropout dropout)
      : Operation(context),
        position_ids_(std::move(position_ids)),
        type_ids_(std::move(type_ids)),
        epsilon_(epsilon),
        dropout_(std::move(dropout)) {}

  Tensors Forward() override {
    const Tensor words = inputs_[0].value;
    states_ =
        words.new_empty({words.size(0), sizeof(cuda::TokenState)}, at::kByte);
    Tensor output = EmptyLike(words);
    cuda::Forward(context_.queue, Layer(words), ActivationsOf(output));
    SaveActivation();
    return {std::move(output)};
  }

  void Backward(const Tensors& incoming) override {
    const Tensor words = RestoreActivation();
    const std::vector<float*> sums =
        ZeroGradients(std::span(inputs_).subspan(1));
    inputs_[0].gradient = EmptyLike(words);
    cuda::Backward(
        context_.queue, Layer(words),
        {ActivationsOf(incoming[0]), ActivationsOf(inputs_[0].gradient),
         sums[0], sums[1], sums[2], sums[3]});
  }

 private:
  cuda::EmbeddingLayer Layer(const Tensor& words) const {
    const int64_t tokens = words.size(0);
    const int64_t width = words.size(1);
    const Tensor& positions = inputs_[1].value;
    const Tensor& types = inputs_[2].value;
    return {
        context_.bf16,
        ActivationsOf(words),
        View(positions, positions.size(0), width).data,
        View(types, types.size(0), width).data,
        Indices(position_ids_, tokens, positions.size(0)).data(),
        Indices(type_ids_, tokens, types.size(0)).data(),
        NormOf(inputs_[3].value, inputs_[4].value, width, epsilon_),
        DropoutOf(dropout_.seeds, tokens, dropout_.probability, dropout_.site),
        static_cast<cuda::TokenState*>(states_.data_ptr())};
  }

  Tensor position_ids_, type_ids_;
  double epsilon_;
  Dropout dropout_;
  Tensor states_;
};

}  // namespace

Tensor LookUp(const Context& context, const Tensor& left, const Tensor& right,
              const Tensor& ids, int64_t rows) {
  return Run(std::make_shared<LookUpOperation>(context, ids, rows),
             {AlignedFp32(left), AlignedFp32(right)})[0];
}

Tensor NormaliseEmbeddings(const Context& context, const Tensor& words,
                           const TableRows& positions, const TableRows& types,
                           const Norm& norm, const Dropout& dropout) {
  return Run(std::make_shared<EmbeddingNormOperation>(
                 context, positions.ids, types.ids, norm.epsilon, dropout),
             {words.to(context.type()), AlignedFp32(positions.table),
              AlignedFp32(types.table), AlignedFp32(norm.weight),
              AlignedFp32(norm.bias)})[0];
}

}  // namespace rankfold::fused::gpu
