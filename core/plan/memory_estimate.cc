#include "core/plan/memory_estimate.h"

#include <algorithm>
#include <map>
#include <string>

#include "common/job_states.h"
#include "core/plan/bert_layout.h"

namespace rankfold {
namespace {

// LibTorch's thread pools and autograd engine, gRPC, and file buffers.
constexpr int64_t kFixedBytes = int64_t{12} << 20;
// A cuBLAS workspace each for the forward and the backward thread.
constexpr int64_t kGpuFixedBytes = int64_t{2 * 33} << 20;
// The heap never shrinks between steps, and its holes are not all reused.
constexpr double kFragmentation = 1.1;

// The rank between a layer's two merged factors, or 0 if it is dense.
int64_t MiddleRank(const v1::LayerPlan& layer) {
  switch (layer.format()) {
    case v1::LayerPlan::FORMAT_TT:
      return layer.ranks(layer.row_modes_size() - 1);
    case v1::LayerPlan::FORMAT_TTM:
      return layer.ranks((layer.row_modes_size() + 1) / 2 - 1);
    default:
      return 0;
  }
}

// Entries of a layer's merged factors.
int64_t FactorEntries(const v1::LayerPlan& layer) {
  if (layer.format() != v1::LayerPlan::FORMAT_TTM) {
    return MiddleRank(layer) * (layer.rows() + layer.columns());
  }
  int64_t left = 1;
  int64_t right = 1;
  for (int k = 0; k < layer.row_modes_size(); ++k) {
    (2 * k < layer.row_modes_size() ? left : right) *=
        int64_t{layer.row_modes(k)} * layer.column_modes(k);
  }
  return MiddleRank(layer) * (left + right);
}

// Entries for each token that the forward pass keeps, plus the most that the
// backward pass adds at one time.
int64_t EntriesPerToken(const v1::Plan& plan) {
  std::map<std::string, int64_t> rank;
  for (const auto& layer : plan.layers()) {
    rank[layer.name()] = MiddleRank(layer);
  }
  const v1::ModelSpec& model = plan.spec().model();
  const int64_t width = model.width();
  int64_t kept = 2 * width;
  int64_t passing = 2 * width;
  for (int block = 0; block < model.blocks(); ++block) {
    const bert::BlockNames names(block);
    // The last block goes on with only the first token of each row.
    const bool last = block + 1 == model.blocks();
    const int64_t attention_rank = rank[names.key];
    kept += 4 * attention_rank + model.heads();
    if (attention_rank == 0 || attention_rank * model.heads() > width) {
      kept += (last ? 2 : 6) * width;
      passing = std::max(passing, 5 * width);
    } else if (!last) {
      kept += width;
    }
    if (last) break;
    kept += width + rank[names.intermediate] + rank[names.output];
    if (rank[names.intermediate] == 0 || rank[names.output] == 0) {
      kept += width + 2 * int64_t{model.feed_forward()};
      passing = std::max<int64_t>(passing, width + model.feed_forward());
    }
  }
  if (OnGpu(plan.spec())) {
    // Every head's queries and context in rank space, and their gradients.
    passing += 4 * int64_t{model.heads()} * (rank[bert::BlockNames(0).key] + 1);
  }
  if (!plan.spec().resources().custom_kernels()) {
    // The references keep every wide activation and attention weight.
    kept += model.blocks() *
            (16 * width + 2 * int64_t{model.feed_forward()} +
             4 * int64_t{model.heads()} * plan.spec().data().max_length());
  }
  return kept + passing;
}

}  // namespace

int64_t EstimateMemory(const v1::Plan& plan) {
  const v1::DataSummary& data = plan.data();
  const v1::JobSpec& spec = plan.spec();
  int64_t factors = 0;
  int64_t largest_gradient = 0;
  for (const v1::LayerPlan& layer : plan.layers()) {
    factors += FactorEntries(layer);
    // Each thread sums its own share of a factor's gradient.
    largest_gradient =
        std::max({largest_gradient, layer.parameters(),
                  FactorEntries(layer) * (spec.resources().threads() + 2)});
  }
  const int64_t rows =
      std::min<int64_t>(spec.training().batch_size(), data.train_rows());
  const int64_t per_row = 12 * int64_t{spec.model().width()} +
                          3 * int64_t{spec.model().feed_forward()} +
                          3 * int64_t{data.labels_size()};
  // A GPU rounds the largest batch up, and the references pad every row.
  const int64_t tokens = !spec.resources().custom_kernels()
                             ? rows * spec.data().max_length()
                         : OnGpu(spec) ? data.batch_tokens() + 128
                                       : data.batch_tokens();
  const int64_t step = tokens * EntriesPerToken(plan) + rows * per_row +
                       2 * factors + largest_gradient;
  // A value, a gradient and two moments for each parameter.
  const int64_t state = 4 * plan.size().parameters();
  const int64_t corpus_bytes = 4 * (data.train_tokens() + data.eval_tokens()) +
                               64 * (data.train_rows() + data.eval_rows()) +
                               128 * int64_t{data.vocabulary_size()};
  return (OnGpu(spec) ? kGpuFixedBytes : kFixedBytes + corpus_bytes) +
         4 * state +
         static_cast<int64_t>(4 * kFragmentation * static_cast<double>(step));
}

}  // namespace rankfold
