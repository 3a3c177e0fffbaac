#include "core/plan/gpu_activations.h"

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "core/methods/registry.h"
#include "core/plan/planned_model.h"
#include "kernels/gpu_limits.h"

namespace rankfold {
namespace {

// In widths: a norm's input, dropout's mask, and a margin that an H100's peaks
// called for.
constexpr double kAroundNorm = 1.75;

// Entries until the backward pass, and for a moment.
struct Held {
  double kept = 0;
  double passing = 0;
};

// Adds up a model's halves of blocks. Sizes are in FP32 entries.
class GpuPass {
 public:
  GpuPass(const v1::Plan& plan, const ModelGraph& graph, int64_t rows,
          bool trains)
      : spec_(plan.spec()),
        body_(*graph.transformer()),
        width_(graph.width),
        // A GPU rounds the largest batch up.
        tokens_(plan.data().batch_tokens() + 128),
        slots_(rows * std::min<int64_t>(tokens_, spec_.data().max_length())),
        fuses_(trains && spec_.resources().custom_kernels()),
        operand_(trains && spec_.precision() != v1::PRECISION_FP32 &&
                         !RulesOf(spec_).traits().forward_only
                     ? 0.5
                     : 1) {
    const auto format = ActivationsOf(spec_);
    passed_ = format == v1::TrainingSpec::ACTIVATIONS_FP32 ? 1 : operand_;
    saved_ = format == v1::TrainingSpec::ACTIVATIONS_FP32   ? 1
             : format == v1::TrainingSpec::ACTIVATIONS_BF16 ? 0.5
                                                            : 0.27;
  }

  // Of the embeddings, and of what follows the last block.
  Held Ends(bool first_only) const {
    const bool fused = fuses_ && FitsGpuKernels(width_, /*layer_norm=*/true, 0);
    return {Wide((fused ? passed_ : 1.5) + (first_only ? 0 : 3)),
            Wide(fused ? 3 * passed_ : 5)};
  }

  Held Block(const TransformerBlock& block, const BlockRanks& ranks,
             bool first_only) const {
    const int64_t head = width_ / body_.heads;
    const bool rotary = block.kind == TransformerBlock::Kind::kPreNorm;
    const auto attention_rank =
        FusesAttention(block, ranks, head) &&
                (!rotary || head <= kMostRotaryHeadWidth)
            ? FusedRank(
                  block,
                  {ranks.query, ranks.key, ranks.value, ranks.attention_output},
                  rotary ? head - 1 : 0)
            : std::nullopt;
    const Held attention = attention_rank
                               ? Fused(*attention_rank, 3, body_.heads, true)
                               : LibraryAttention(block, ranks, first_only);
    if (first_only) return attention;
    const auto rank =
        block.gate ? FusedRank(block, {ranks.gate, ranks.up, ranks.down}, 0)
                   : FusedRank(block, {ranks.up, ranks.down}, 0);
    // It computes a fused attention's output again.
    const Held feed_forward =
        rank ? Fused(*rank, block.gate ? 2 : 1, 0, !attention_rank)
             : LibraryFeedForward(block, ranks);
    return {attention.kept + feed_forward.kept,
            std::max(attention.passing, feed_forward.passing)};
  }

  double Wide(double times) const {
    return Each(times * static_cast<double>(width_));
  }

 private:
  double Each(double entries) const {
    return entries * static_cast<double>(tokens_);
  }

  // The columns of its thin matrices, if the kernels take these layers.
  std::optional<int64_t> FusedRank(
      const TransformerBlock& block,
      std::initializer_list<std::optional<int64_t>> ranks,
      int64_t largest) const {
    for (const auto& rank : ranks) {
      if (!rank) return std::nullopt;
      largest = std::max(largest, *rank);
    }
    if (!fuses_ || block.JoinsQueriesAndKeys() ||
        !FitsGpuKernels(width_, block.kind == TransformerBlock::Kind::kPostNorm,
                        largest)) {
      return std::nullopt;
    }
    return largest < 32 ? 32 : 64;
  }

  Held Fused(int64_t rank, int64_t groups, int64_t heads,
             bool keeps_input) const {
    const auto thin = static_cast<double>((groups + 1) * rank);
    // With a bit of dropout's mask for each entry, and four numbers for a head.
    return {Wide((keeps_input ? saved_ : 0) + 1.0 / 32) +
                Each(passed_ * thin + static_cast<double>(4 * (heads + 1))),
            Wide((saved_ < passed_ ? 4 : 3) * passed_) + Each(2 * thin)};
  }

  // Under BF16, each of its layers casts the input for itself.
  double Inputs(int layers) const {
    return operand_ < 1 ? std::max(1.0, layers * operand_) : 1;
  }

  static double Sum(std::initializer_list<std::optional<int64_t>> ranks) {
    int64_t sum = 0;
    for (const auto& rank : ranks) sum += rank.value_or(0);
    return static_cast<double>(sum);
  }

  Held LibraryAttention(const TransformerBlock& block, const BlockRanks& ranks,
                        bool first_only) const {
    const auto length = static_cast<double>(spec_.data().max_length());
    // Every row is padded. With hashed dropout, the scores are stored.
    const bool stores_scores =
        spec_.training().recompute() && body_.dropout > 0;
    const double padded =
        static_cast<double>(slots_) *
        (stores_scores
             ? 4.0 * static_cast<double>(width_) + 4.0 * body_.heads * length
             : 4 * operand_ * static_cast<double>(width_) +
                   (block.reach > 0 ? length : 0));
    return {Wide(Inputs(3) + (first_only ? 0 : operand_ + kAroundNorm)) +
                padded +
                Each(operand_ * Sum({ranks.query, ranks.key, ranks.value,
                                     ranks.attention_output})),
            Wide(3 + 3 * operand_) + padded};
  }

  Held LibraryFeedForward(const TransformerBlock& block,
                          const BlockRanks& ranks) const {
    const double hidden =
        Each(operand_ * static_cast<double>(block.up.columns));
    return {Wide(Inputs(block.gate ? 2 : 1) + kAroundNorm) +
                (block.gate ? 4 : 2) * hidden +
                Each(operand_ * Sum({ranks.gate, ranks.up, ranks.down})),
            Wide(3) + (block.gate ? 3 : 2) * hidden};
  }

  const v1::JobSpec& spec_;
  const Transformer& body_;
  int64_t width_, tokens_, slots_;
  bool fuses_;
  // An entry's size: as an operand of LibTorch's products, between fused
  // kernels, and saved by those.
  double operand_, passed_, saved_;
};

}  // namespace

int64_t GpuActivationEntries(const v1::Plan& plan, const ModelGraph& graph,
                             std::span<const BlockRanks> ranks, int64_t rows,
                             bool trains) {
  const GpuPass pass(plan, graph, rows, trains);
  const auto& blocks = graph.transformer()->blocks;
  const bool first_only = graph.head.readout == Head::Readout::kFirstToken;
  Held all = pass.Ends(first_only);
  const double ends = all.kept;
  double largest = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    const Held block =
        pass.Block(blocks[i], ranks[i],
                   first_only && i + 1 == blocks.size() &&
                       blocks[i].kind == TransformerBlock::Kind::kPostNorm);
    all = {all.kept + block.kept, std::max(all.passing, block.passing)};
    largest = std::max(largest, block.kept);
  }
  if (!trains || RulesOf(plan.spec()).traits().forward_only) {
    all.kept = pass.Wide(2);
  } else if (plan.spec().training().recompute()) {
    all.kept =
        std::min(all.kept, ends + largest +
                               pass.Wide(static_cast<double>(blocks.size())));
  }
  return static_cast<int64_t>(all.kept + all.passing);
}

int64_t GpuLossEntries(const v1::Plan& plan, int64_t targets, int64_t inputs,
                       int64_t outputs) {
  const v1::JobSpec& spec = plan.spec();
  // The weight's gradient and one term of it, and under BF16 two copies of the
  // weight.
  const int64_t weights =
      (spec.precision() == v1::PRECISION_FP32 ? 2 : 3) * inputs * outputs;
  if (!spec.resources().custom_kernels()) {
    return weights + 3 * targets * outputs;
  }
  return weights +
         outputs * std::min(targets,
                            std::max<int64_t>(256, kMostGpuLogits / outputs));
}

}  // namespace rankfold
