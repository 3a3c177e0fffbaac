#include "kernels/library/batched_merge.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "kernels/stored_numbers.h"

namespace rankfold {
namespace {

using at::Tensor;

struct RunBatch {
  // Of the k-th cores, padded and stacked.
  std::array<int64_t, 4> Shape(size_t k) const {
    return {std::ssize(members), ranks[k], modes[k], ranks[k + 1]};
  }

  std::vector<size_t> members;
  std::vector<int64_t> modes;
  // The members' largest, from the first core's first to the last one's last.
  std::vector<int64_t> ranks;
};

// Leaves out the runs of one core.
std::vector<RunBatch> BatchesOf(std::span<const CoreRun> runs) {
  std::vector<RunBatch> batches;
  std::map<std::vector<int64_t>, size_t> by_form;
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto& [cores, gate_rows] = runs[i];
    if (cores.size() == 1) continue;
    std::vector<int64_t> modes;
    std::vector<int64_t> ranks = {cores[0].size(0)};
    // A train's end has rank 1, and padding that would multiply the work.
    std::vector<int64_t> form = {ranks[0] == 1 ? 1 : 0};
    for (size_t k = 0; k < cores.size(); ++k) {
      modes.push_back(c10::multiply_integers(
          cores[k].sizes().slice(1, cores[k].dim() - 2)));
      ranks.push_back(cores[k].size(-1));
      form.insert(form.end(), {modes[k], gate_rows[k] >= 0 ? 1 : 0});
    }
    const auto [entry, added] = by_form.try_emplace(form, batches.size());
    if (added) batches.push_back({.modes = modes, .ranks = ranks});
    RunBatch& batch = batches[entry->second];
    batch.members.push_back(i);
    for (size_t k = 0; k < ranks.size(); ++k) {
      batch.ranks[k] = std::max(batch.ranks[k], ranks[k]);
    }
  }
  return batches;
}

// The place of each core's entries among all padded ones, and then each gated
// core's row of the gates. Both go by batch, then by core, then by member.
Tensor PaddedPlaces(std::span<const CoreRun> runs,
                    std::span<const RunBatch> batches) {
  std::vector<Tensor> places;
  std::vector<int64_t> gate_rows;
  int64_t next = 0;
  for (const RunBatch& batch : batches) {
    for (size_t k = 0; k < batch.modes.size(); ++k) {
      const int64_t size = c10::multiply_integers(batch.Shape(k));
      const Tensor stack =
          at::arange(next, next + size, at::kLong).view(batch.Shape(k));
      next += size;
      for (int64_t i = 0; i < std::ssize(batch.members); ++i) {
        const CoreRun& run = runs[batch.members[i]];
        places.push_back(stack[i]
                             .narrow(0, 0, run.cores[k].size(0))
                             .narrow(2, 0, run.cores[k].size(-1))
                             .flatten());
        if (run.gate_rows[k] >= 0) gate_rows.push_back(run.gate_rows[k]);
      }
    }
  }
  places.push_back(at::tensor(gate_rows));
  return at::cat(places);
}

// The padded and gated stacks of all batches, in order.
std::vector<Tensor> GatedStacks(std::span<const CoreRun> runs,
                                std::span<const RunBatch> batches,
                                const Tensor& gates, const Tensor& places) {
  std::vector<Tensor> cores;
  std::vector<int64_t> sizes;
  std::vector<int64_t> gate_counts;
  for (const RunBatch& batch : batches) {
    for (size_t k = 0; k < batch.modes.size(); ++k) {
      for (const size_t member : batch.members) {
        cores.push_back(runs[member].cores[k].flatten());
      }
      sizes.push_back(c10::multiply_integers(batch.Shape(k)));
      gate_counts.push_back(runs[batch.members[0]].gate_rows[k] >= 0
                                ? std::ssize(batch.members)
                                : 0);
    }
  }
  const Tensor entries = Widened(at::cat(cores));
  const std::vector<Tensor> flat =
      entries.new_zeros({c10::sum_integers(sizes)})
          .index_copy_(0, places.slice(0, 0, entries.size(0)), entries)
          .split_with_sizes(sizes);
  const std::vector<Tensor> own_gates =
      gates.index_select(0, places.slice(0, entries.size(0)))
          .split_with_sizes(gate_counts);
  std::vector<Tensor> stacks;
  for (const RunBatch& batch : batches) {
    for (size_t k = 0; k < batch.modes.size(); ++k) {
      const size_t at = stacks.size();
      const Tensor stack = flat[at].view(batch.Shape(k));
      stacks.push_back(gate_counts[at] == 0
                           ? stack
                           : stack * own_gates[at]
                                         .narrow(1, 0, batch.ranks[k + 1])
                                         .unsqueeze(1)
                                         .unsqueeze(1));
    }
  }
  return stacks;
}

// All three are (members, first rank, modes, last rank).
Tensor JoinStacks(const Tensor& left, const Tensor& right) {
  return left.flatten(1, 2)
      .bmm(right.flatten(2))
      .view({left.size(0), left.size(1), left.size(2) * right.size(2),
             right.size(3)});
}

// From the end with the lower rank, where the partial products are small.
Tensor JoinStacks(std::span<const Tensor> stacks) {
  if (stacks.size() == 1) return stacks[0];
  return stacks.front().size(1) <= stacks.back().size(3)
             ? JoinStacks(JoinStacks(stacks.first(stacks.size() - 1)),
                          stacks.back())
             : JoinStacks(stacks.front(), JoinStacks(stacks.subspan(1)));
}

}  // namespace

std::vector<Tensor> MergeInBatches(std::span<const CoreRun> runs,
                                   const Tensor& gates, Tensor& cache) {
  std::vector<Tensor> merged(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) {
    if (runs[i].cores.size() > 1) continue;
    merged[i] = ReferenceKernels().MergeCores(runs.subspan(i, 1), gates)[0];
  }
  const std::vector<RunBatch> batches = BatchesOf(runs);
  if (batches.empty()) return merged;
  if (!cache.defined()) cache = PaddedPlaces(runs, batches).to(gates.device());
  const std::vector<Tensor> stacks = GatedStacks(runs, batches, gates, cache);
  std::span<const Tensor> rest = stacks;
  for (const RunBatch& batch : batches) {
    std::vector<Tensor> products =
        JoinStacks(rest.first(batch.modes.size())).unbind();
    rest = rest.subspan(batch.modes.size());
    for (size_t i = 0; i < products.size(); ++i) {
      const std::vector<Tensor>& cores = runs[batch.members[i]].cores;
      merged[batch.members[i]] = Unpadded(
          Unpadded(products[i], 0, cores[0].size(0)), 2, cores.back().size(-1));
    }
  }
  return merged;
}

}  // namespace rankfold
