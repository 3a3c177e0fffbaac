#include "tools/gpu_check/encoder.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/stack.h>

#include <cmath>
#include <utility>

namespace rankfold::gpu_check {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

constexpr int64_t kLabels = 3;
constexpr double kDropout = 0.1;

int64_t Product(at::IntArrayRef sizes) { return c10::multiply_integers(sizes); }

Tensor Normal(at::IntArrayRef shape, double deviation, size_t seed) {
  return at::empty(shape).normal_(0, deviation,
                                  at::detail::createCPUGenerator(seed));
}

}  // namespace

void Encoder::AddTrain(const Sizes& modes, int64_t rank, double sigma) {
  const at::IntArrayRef all(modes);
  int64_t left = 1;
  for (size_t k = 0; k < modes.size(); ++k) {
    if (k == 0 || 2 * k == modes.size()) runs_.emplace_back();
    const int64_t right = std::min(
        {rank, Product(all.slice(0, k + 1)), Product(all.slice(k + 1))});
    const double share = std::pow(sigma, 1 / static_cast<double>(modes.size()));
    parameters_.push_back(
        Normal({left, modes[k], right}, share / std::sqrt(right), cores_++));
    runs_.back().push_back(k + 1 < modes.size() ? bonds_++ : -1);
    left = right;
  }
}

Encoder::Encoder(EncoderShape shape, const Kernels& kernels, at::Device device,
                 bool general)
    : shape_(std::move(shape)),
      kernels_(kernels),
      device_(device),
      general_(general) {
  const int64_t width = Product(shape_.width);
  Tensors rest = {Normal({shape_.positions, width}, 0.02, 1001),
                  Normal({2, width}, 0.02, 1002)};
  const auto add_norm = [&] {
    rest.push_back(at::full({width}, 1.0F));
    rest.push_back(at::full({width}, 0.0F));
  };
  const auto add_linear = [&](Sizes modes, const Sizes& out) {
    const double sigma = 1 / std::sqrt(Product(modes) + Product(out));
    modes.insert(modes.end(), out.rbegin(), out.rend());
    AddTrain(modes, shape_.rank, sigma);
    rest.push_back(Normal({Product(out)}, 0.02, 2000 + rest.size()));
  };
  Sizes words;
  for (size_t k = 0; k < 4; ++k) {
    words.push_back(shape_.word_rows[k] * shape_.word_columns[k]);
  }
  AddTrain(words, shape_.embedding_rank, 0.05);
  add_norm();
  for (int64_t block = 0; block < shape_.blocks; ++block) {
    for (int i = 0; i < 4; ++i) add_linear(shape_.width, shape_.width);
    add_norm();
    add_linear(shape_.width, shape_.hidden);
    add_linear(shape_.hidden, shape_.width);
    add_norm();
  }
  add_linear(shape_.width, shape_.width);
  rest.push_back(Normal({width, kLabels}, 0.02, 1003));
  parameters_.push_back(
      at::full({bonds_, std::max(shape_.rank, shape_.embedding_rank)}, 1.0F));
  parameters_.insert(parameters_.end(), rest.begin(), rest.end());
  Tensors parts;
  for (const Tensor& value : parameters_) {
    parts.push_back(at::stack({value, value * 0, value * 0}).to(device_));
  }
  Pack(parts);
  step_ = flat_.values.new_zeros({});
}

void Encoder::Pack(const Tensors& parts) {
  Tensors rows;
  for (const Tensor& part : parts) rows.push_back(part.flatten(1));
  const Tensor all = at::cat(rows, 1);
  flat_ = {all[0].clone(), all[0] * 0, all[1].clone(), all[2].clone()};
  int64_t offset = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto view = [&](const Tensor& flat) {
      return flat.narrow(0, offset, rows[i].size(1))
          .view_as(parts[i][0])
          .detach();
    };
    parameters_[i] = view(flat_.values).set_requires_grad(true);
    parameters_[i].mutable_grad() = view(flat_.gradients);
    offset += rows[i].size(1);
  }
}

void Encoder::HalveRanks() {
  const Tensor all =
      at::stack({flat_.values, flat_.first_moments, flat_.second_moments});
  Tensors parts;
  for (const Tensor& value : parameters_) {
    Tensor part = all.narrow(1, value.storage_offset(), value.numel())
                      .unflatten(1, value.sizes());
    if (std::ssize(parts) < cores_) {
      part = part.narrow(1, 0, (part.size(1) + 1) / 2)
                 .narrow(3, 0, (part.size(3) + 1) / 2);
    }
    parts.push_back(part);
  }
  Pack(parts);
}

Tensors Encoder::Batch(int64_t rows, int64_t seed, bool ragged) const {
  at::Generator generator = at::detail::createCPUGenerator(seed);
  const auto below = [&](int64_t limit, int64_t count) {
    return at::empty({count}, at::kLong).random_(0, limit, generator);
  };
  const int64_t tokens = rows * shape_.tokens;
  const Tensor offsets = at::arange(rows + 1) * shape_.tokens;
  if (ragged) offsets.slice(0, 1).sub_(shape_.tokens / 3);
  return {below(shape_.vocabulary, tokens),
          at::arange(tokens) % shape_.tokens,
          below(2, tokens),
          below(int64_t{1} << 32, tokens),
          offsets,
          below(kLabels, rows)};
}

Tensor Encoder::Loss(const Tensors& inputs) const {
  auto next = parameters_.begin();
  std::vector<CoreRun> runs;
  for (const Sizes& rows : runs_) {
    runs.push_back({{next, next + std::ssize(rows)}, rows});
    next += std::ssize(rows);
  }
  const Tensors halves = kernels_.MergeCores(runs, *next++);
  auto half = halves.begin() + 2;
  const auto linear = [&] {
    half += 2;
    return LowRank{half[-2].squeeze(0), half[-1].squeeze(2), *next++};
  };
  const auto norm = [&] { return Norm{*next++, *next++, 1e-12}; };
  Tensor seeds = inputs[3];
  int64_t site = 0;
  const auto dropout = [&] { return Dropout{seeds, kDropout, site++}; };
  const auto words = [&](int side) {
    const int64_t* rows = &shape_.word_rows[size_t{2} * side];
    const int64_t* columns = &shape_.word_columns[size_t{2} * side];
    return halves[side]
        .unflatten(1, {rows[0], columns[0], rows[1], columns[1]})
        .permute({1, 3, 0, 2, 4, 5})
        .flatten(0, 1)
        .flatten(2, 3);
  };

  const TableRows positions{*next++, inputs[1]};
  const TableRows types{*next++, inputs[2]};
  Tensor x = kernels_.EmbeddingNorm(
      kernels_.TtmLookup(words(0).squeeze(1), words(1).squeeze(3), inputs[0],
                         shape_.vocabulary),
      positions, types, norm(), dropout());
  AttentionLayout layout{inputs[4], shape_.heads, false, shape_.tokens};
  for (int64_t block = 0; block < shape_.blocks; ++block) {
    Tensor query_tokens = x;
    if (block + 1 == shape_.blocks) {
      layout.first_only = true;
      const Tensor firsts = FirstTokens(layout.offsets, x.size(0));
      seeds = seeds.index_select(0, firsts);
      if (general_) query_tokens = x.index_select(0, firsts);
    }
    const AttentionFactors f{linear(), linear(), linear(), linear()};
    const Dropout on_weights = dropout();
    if (general_) {
      x = kernels_.Attention(Apply(f.query, query_tokens), Apply(f.key, x),
                             Apply(f.value, x), layout, on_weights);
      x = kernels_.DropAddNorm(Apply(f.output, x), query_tokens, norm(),
                               dropout());
    } else {
      x = kernels_.AttentionSublayer(x, f, norm(), layout, on_weights,
                                     dropout());
    }
    const LowRank in = linear();
    const LowRank out = linear();
    x = kernels_.FeedForwardSublayer(x, in, out, norm(), dropout());
  }
  x = kernels_.Drop(Apply(linear(), x).tanh(), dropout());
  return at::cross_entropy_loss(x.mm(*next), inputs[5]);
}

Tensor Encoder::Step(const Tensors& inputs) {
  const Tensor loss = Loss(inputs);
  loss.backward();
  step_ += 1;
  const Tensor rate = step_.clamp_max(10) * 1e-5;
  const Tensor clip = flat_.gradients.dot(flat_.gradients).rsqrt().clamp_max(1);
  kernels_.AdamW(flat_, {at::stack({rate, step_, clip, step_ * 0}), Tensor(),
                         0.9, 0.999, 1e-8, 0});
  return at::stack({loss.detach(), rate});
}

Trainable Encoder::AsTrainable() {
  return {[this](const Tensors& inputs) { return Step(inputs); },
          [this] {
            return Tensors{flat_.values, flat_.first_moments,
                           flat_.second_moments, step_};
          }};
}

}  // namespace rankfold::gpu_check
