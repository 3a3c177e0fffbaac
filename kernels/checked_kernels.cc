#include "kernels/checked_kernels.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <vector>

#include "kernels/stored_numbers.h"

namespace rankfold {
namespace {

using at::Tensor;

// AdamW treats every entry alike, so its check needs only this many.
constexpr int64_t kAdamPart = 1 << 20;
// A gradient passes through about ten products, whose errors add up to some
// four roundings. The rest keeps false alarms away.
constexpr double kRoundingsAllowed = 16;
using Tensors = std::vector<Tensor>;

// Gives the tensor that stands in for a differentiable argument.
using Leaf = std::function<Tensor(const Tensor&)>;
using KernelCall = std::function<Tensor(const Kernels&, const Leaf&)>;

Tensor IfDefined(const Leaf& leaf, const Tensor& tensor) {
  return tensor.defined() ? leaf(tensor) : tensor;
}

LowRank Leaves(const Leaf& leaf, const LowRank& layer) {
  return {IfDefined(leaf, layer.a), leaf(layer.b), IfDefined(leaf, layer.bias)};
}

Norm Leaves(const Leaf& leaf, const Norm& norm) {
  return {leaf(norm.weight), IfDefined(leaf, norm.bias), norm.epsilon};
}

Tensor Noise(const Tensor& like, uint64_t seed) {
  return at::empty(like.sizes())
      .normal_(0, 1, at::detail::createCPUGenerator(seed))
      .to(like.options());
}

// The output, then each leaf's gradient. Each entry of a leaf is first moved by
// about `jitter` times its value.
Tensors Differentiate(const KernelCall& call, const Kernels& kernels,
                      at::ScalarType type, double jitter = 0) {
  const at::AutoGradMode gradients(true);
  Tensors leaves;
  const Tensor output = call(kernels, [&](const Tensor& tensor) {
    Tensor leaf = tensor.detach().to(type);
    if (jitter > 0) leaf = leaf * (1 + jitter * Noise(leaf, 2 + leaves.size()));
    return leaves.emplace_back(leaf.set_requires_grad(true));
  });
  output.backward(Noise(output, 1));
  Tensors results = {output.detach()};
  for (const Tensor& leaf : leaves) {
    results.push_back(leaf.grad().defined() ? leaf.grad()
                                            : leaf.new_zeros(leaf.sizes()));
  }
  return results;
}

class Checked : public Kernels {
 public:
  Checked(const Kernels& tested, double rounding, KernelErrors& errors)
      : tested_(tested), rounding_(rounding), errors_(errors) {}

  Tensors MergeCores(std::span<const CoreRun> runs,
                     const Tensor& gates) const override {
    Check("merge_cores", [&](const Kernels& kernels, const Leaf& leaf) {
      std::vector<CoreRun> own(runs.begin(), runs.end());
      for (CoreRun& run : own) {
        for (Tensor& core : run.cores) core = leaf(core);
      }
      Tensors products = kernels.MergeCores(own, leaf(gates));
      for (Tensor& product : products) product = product.flatten();
      return at::cat(products);
    });
    return ReferenceKernels().MergeCores(runs, gates);
  }

  Tensor TtmLookup(const Tensor& left, const Tensor& right, const Tensor& ids,
                   int64_t rows) const override {
    return Run("ttm_lookup", [&](const Kernels& kernels, const Leaf& leaf) {
      return kernels.TtmLookup(leaf(left), leaf(right), ids, rows);
    });
  }

  Tensor EmbeddingNorm(const Tensor& words, const TableRows& positions,
                       const TableRows& types, const Norm& norm,
                       const Dropout& dropout) const override {
    return Run("embedding_norm", [&](const Kernels& kernels, const Leaf& leaf) {
      return kernels.EmbeddingNorm(
          leaf(words), {leaf(positions.table), positions.ids},
          {leaf(types.table), types.ids}, Leaves(leaf, norm), dropout);
    });
  }

  Tensor Drop(const Tensor& x, const Dropout& dropout) const override {
    return Run("drop", [&](const Kernels& kernels, const Leaf& leaf) {
      return kernels.Drop(leaf(x), dropout);
    });
  }

  Tensor DropAddNorm(const Tensor& y, const Tensor& residual, const Norm& norm,
                     const Dropout& dropout) const override {
    return Run("drop_add_norm", [&](const Kernels& kernels, const Leaf& leaf) {
      return kernels.DropAddNorm(leaf(y), leaf(residual), Leaves(leaf, norm),
                                 dropout);
    });
  }

  Tensor Attention(const Tensor& queries, const Tensor& keys,
                   const Tensor& values, const AttentionLayout& layout,
                   const Dropout& dropout) const override {
    return Run("attention", [&](const Kernels& kernels, const Leaf& leaf) {
      return kernels.Attention(leaf(queries), leaf(keys), leaf(values), layout,
                               dropout);
    });
  }

  Tensor AttentionSublayer(const Tensor& x, const AttentionFactors& factors,
                           const Norm& norm, const AttentionLayout& layout,
                           const Dropout& probability_dropout,
                           const Dropout& dropout) const override {
    return Run(
        "attention_sublayer", [&](const Kernels& kernels, const Leaf& leaf) {
          return kernels.AttentionSublayer(
              leaf(x),
              {Leaves(leaf, factors.query), Leaves(leaf, factors.key),
               Leaves(leaf, factors.value), Leaves(leaf, factors.output)},
              Leaves(leaf, norm), layout, probability_dropout, dropout);
        });
  }

  Tensor FeedForwardSublayer(const Tensor& x, const LowRank& in,
                             const LowRank& out, const Norm& norm,
                             const Dropout& dropout) const override {
    return Run(
        "feed_forward_sublayer", [&](const Kernels& kernels, const Leaf& leaf) {
          return kernels.FeedForwardSublayer(leaf(x), Leaves(leaf, in),
                                             Leaves(leaf, out),
                                             Leaves(leaf, norm), dropout);
        });
  }

  Tensor RmsNorm(const Tensor& x, const Tensor& weight,
                 double epsilon) const override {
    return Run("rms_norm", [&](const Kernels& kernels, const Leaf& leaf) {
      return kernels.RmsNorm(leaf(x), leaf(weight), epsilon);
    });
  }

  Tensor Rotate(const Tensor& x, const Tensor& cos_sin) const override {
    return Run("rotate", [&](const Kernels& kernels, const Leaf& leaf) {
      return kernels.Rotate(leaf(x), cos_sin);
    });
  }

  Tensor GatedFeedForward(const Tensor& x, const LowRank& gate,
                          const LowRank& up,
                          const LowRank& down) const override {
    return Run(
        "gated_feed_forward", [&](const Kernels& kernels, const Leaf& leaf) {
          return kernels.GatedFeedForward(leaf(x), Leaves(leaf, gate),
                                          Leaves(leaf, up), Leaves(leaf, down));
        });
  }

  Tensor RotarySublayer(const Tensor& x, const AttentionFactors& factors,
                        const Norm& norm, const Tensor& cos_sin,
                        const AttentionLayout& layout,
                        const Dropout& dropout) const override {
    return Run(
        "rotary_sublayer", [&](const Kernels& kernels, const Leaf& leaf) {
          return kernels.RotarySublayer(
              leaf(x),
              {Leaves(leaf, factors.query), Leaves(leaf, factors.key),
               Leaves(leaf, factors.value), Leaves(leaf, factors.output)},
              Leaves(leaf, norm), cos_sin, layout, dropout);
        });
  }

  Tensor GatedSublayer(const Tensor& x, const LowRank& gate, const LowRank& up,
                       const LowRank& down, const Norm& norm) const override {
    return Run("gated_sublayer", [&](const Kernels& kernels, const Leaf& leaf) {
      return kernels.GatedSublayer(leaf(x), Leaves(leaf, gate),
                                   Leaves(leaf, up), Leaves(leaf, down),
                                   Leaves(leaf, norm));
    });
  }

  Tensor CrossEntropy(const LazyLogits& logits,
                      const Tensor& labels) const override {
    return Run("cross_entropy", [&](const Kernels& kernels, const Leaf& leaf) {
      return kernels.CrossEntropy({leaf(logits.features), leaf(logits.weight),
                                   IfDefined(leaf, logits.bias)},
                                  labels);
    });
  }

  Tensor AdamW(const AdamBuffers& buffers,
               const AdamSettings& settings) const override {
    // The values start at 0, because they would round most of a small update
    // away.
    const auto part = [](const Tensor& tensor, int64_t size = kAdamPart) {
      return tensor.defined() ? tensor.slice(0, 0, size).clone() : tensor;
    };
    const auto update = [&](const Kernels& kernels) {
      const AdamBuffers own{part(buffers.values),
                            part(buffers.gradients),
                            part(buffers.first_moments),
                            part(buffers.second_moments),
                            part(buffers.rest),
                            part(buffers.second_low),
                            part(buffers.ranges, Fp8Groups(kAdamPart))};
      const StoredWeights weights{own.values, own.rest};
      weights.Write(weights.Read() * 0);
      AdamSettings rule = settings;
      rule.pull = part(rule.pull);
      kernels.AdamW(own, rule);
      const auto read = [&](const Tensor& moment, int64_t column) {
        return own.ranges.defined()
                   ? ReadFp8(moment, own.ranges.narrow(1, column, 2))
                   : Widened(moment);
      };
      return Tensors{weights.Read(), Widened(own.gradients),
                     read(own.first_moments, 0), read(own.second_moments, 2)};
    };
    const Tensors expected = update(ReferenceKernels());
    Compare("adamw", update(tested_), expected, expected);
    return ReferenceKernels().AdamW(buffers, settings);
  }

 private:
  Tensor Run(const char* name, const KernelCall& call) const {
    Check(name, call);
    return call(ReferenceKernels(), [](const Tensor& same) { return same; });
  }

  void Check(const char* name, const KernelCall& call) const {
    Compare(
        name, Differentiate(call, tested_, at::kFloat),
        Differentiate(call, ReferenceKernels(), at::kDouble),
        Differentiate(call, ReferenceKernels(), at::kDouble, rounding_ / 2));
  }

  void Compare(const char* name, const Tensors& actual, const Tensors& expected,
               const Tensors& jittered) const {
    std::vector<double> norms;
    for (const Tensor& tensor : expected) {
      norms.push_back(tensor.norm().item<double>());
      // The inputs are at fault, not the kernel.
      if (!std::isfinite(norms.back())) return;
    }
    // For gradients that cancel to 0, such as the key bias's.
    const double floor = 1e-7 * std::ranges::max(norms) + 1e-30;
    KernelError& worst = errors_[name];
    for (size_t i = 0; i < expected.size(); ++i) {
      const auto share = [&](const Tensors& other) {
        return (other[i] - expected[i]).norm().item<double>() /
               (norms[i] + floor);
      };
      KernelError own{share(actual),
                      kRoundingsAllowed * (rounding_ + share(jittered))};
      if (std::isnan(own.error)) {
        own.error = std::numeric_limits<double>::infinity();
      }
      if (own.error / own.limit > worst.error / worst.limit) worst = own;
    }
  }

  const Kernels& tested_;
  double rounding_;
  KernelErrors& errors_;
};

}  // namespace

std::unique_ptr<Kernels> MakeCheckedKernels(const Kernels& tested,
                                            double rounding,
                                            KernelErrors& errors) {
  return std::make_unique<Checked>(tested, rounding, errors);
}

}  // namespace rankfold
