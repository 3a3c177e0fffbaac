#include "kernels/operators/cpu_cross_entropy.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/cpu/parallel.h"
#include "kernels/operators/views.h"
#include "kernels/products.h"
#include "kernels/step_formats.h"

namespace rankfold::fused {
namespace {

using at::Tensor;

// Turns FP32 or BF16 logits, without their bias, into their gradient. Rows
// after the labels are padding, whose logits are 0 and stay so.
void ToLossGradient(const Tensor& chunk, ConstMatrix bias,
                    std::span<const int64_t> labels, float share, float* losses,
                    Matrix bias_gradient) {
  const int64_t classes = chunk.size(1);
  const bool bf16 = chunk.scalar_type() == at::kBFloat16;
  void* first = chunk.data_ptr();
  cpu::PartialSums sums(bias_gradient.rows, classes);
  cpu::InParallel(
      std::ssize(labels), 1 + 4096 / classes, [&](int part, Range rows) {
        const Matrix sum = sums.Start(part);
        cpu::Buffer buffer;
        Matrix row = buffer.Aligned(1, classes);
        for (int64_t i = rows.begin; i < rows.end(); ++i) {
          uint16_t* narrow = static_cast<uint16_t*>(first) + i * classes;
          if (bf16) {
            cpu::FromBf16(narrow, classes, row.data);
          } else {
            row.data = static_cast<float*>(first) + i * classes;
          }
          cpu::Add(bias, row);
          losses[i] = cpu::SoftmaxLoss(row, std::max<int64_t>(labels[i], 0),
                                       labels[i] < 0 ? 0 : share);
          cpu::Add(row.Rows(0, sum.rows), sum);
          if (bf16) cpu::ToBf16(row.data, classes, narrow);
        }
      });
  cpu::Add(sums.Total(), bias_gradient);
}

}  // namespace

Tensors CpuCrossEntropy(const LazyLogits& logits, const Tensor& labels,
                        WantedGradients wanted) {
  const int64_t rows = logits.features.size(0);
  const int64_t classes = logits.weight.size(0);
  TORCH_CHECK(labels.numel() == rows, "each row of logits needs a label");
  const std::span<const int64_t> all(labels.const_data_ptr<int64_t>(), rows);
  int64_t counted = 0;
  for (const int64_t label : all) {
    TORCH_CHECK_INDEX(label < classes, "label ", label, " has no logit");
    counted += label >= 0 ? 1 : 0;
  }
  const float share = 1 / static_cast<float>(std::max<int64_t>(counted, 1));
  const bool bf16 = TakesBf16(logits.features, classes, logits.weight.size(1));
  const Tensor weight = bf16 ? logits.weight.to(at::kBFloat16) : logits.weight;
  const Tensor none = logits.features.new_empty({0});
  const Tensor features = wanted.any ? EmptyLike(logits.features) : none;
  const Tensor weight_gradient = wanted.weight ? ZerosLike(weight) : none;
  const Tensor bias = ZerosLike(logits.bias);
  std::vector<float> losses(rows);
  const int64_t most = (bf16 ? 2 : 1) * logits.Chunk();
  for (int64_t begin = 0; begin < rows; begin += most) {
    const int64_t count = std::min(most, rows - begin);
    Tensor input = logits.features.narrow(0, begin, count);
    if (bf16) input = PaddedBf16(input);
    const Tensor chunk = Product(input, weight.t());
    ToLossGradient(chunk, View(logits.bias, 1, classes),
                   all.subspan(begin, count), share, &losses[begin],
                   View(bias).Rows(0, wanted.bias ? 1 : 0));
    if (!wanted.any) continue;
    features.narrow(0, begin, count)
        .copy_(Product(chunk, weight).narrow(0, 0, count));
    if (wanted.weight) AddProduct(chunk.t(), input, weight_gradient);
  }
  const double loss = std::accumulate(losses.begin(), losses.end(), 0.0);
  return {none.new_full({}, loss), features, weight_gradient, bias};
}

}  // namespace rankfold::fused
