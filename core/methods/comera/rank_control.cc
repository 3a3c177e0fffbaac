#include "core/methods/comera/rank_control.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <vector>

namespace rankfold {
namespace {

using at::Tensor;

Tensor WithUnitRank(const Tensor& ranks) {
  return at::cat({ranks, ranks.new_ones({1})});
}

}  // namespace

RankControl::RankControl(const TensorTrains& trains, int min_rank)
    : trains_(trains), min_rank_(min_rank) {
  const int64_t bonds = trains.live().size(0);
  Shape before;
  Shape after;
  Shape previous;
  Shape next;
  Shape layer;
  Shape least;
  for (const TensorTrains::Train& train : trains.trains()) {
    const int count = train.plan.ranks_size();
    const auto unit = CoreShapes(train.plan, std::vector<int>(count, 1));
    for (int k = 0; k < count; ++k) {
      before.push_back(Product(unit[k]));
      after.push_back(Product(unit[k + 1]));
      previous.push_back(k == 0 ? bonds : train.first_bond + k - 1);
      next.push_back(k + 1 == count ? bonds : train.first_bond + k + 1);
      layer.push_back(train.first_bond);
      least.push_back(LeastRank(train.plan, min_rank));
    }
  }
  const auto place = [&](const Shape& values) {
    return at::tensor(values).to(trains.live().device());
  };
  modes_before_ = place(before);
  modes_after_ = place(after);
  previous_ = place(previous);
  next_ = place(next);
  layer_ = place(layer);
  least_ = place(least).unsqueeze(1);
}

Tensor RankControl::Counts() const {
  return trains_.live().sum(1, /*keepdim=*/false, at::kDouble);
}

Tensor RankControl::Sums() const {
  return (trains_.gates() * trains_.live())
      .sum(1, /*keepdim=*/false, at::kDouble);
}

Tensor RankControl::SizeAt(const Tensor& ranks) const {
  // Each bond counts the core before it, and a last bond the one after it too.
  return ranks.dot(modes_before_ *
                       WithUnitRank(ranks).index_select(0, previous_) +
                   modes_after_ * (next_ == ranks.size(0)));
}

Tensor RankControl::SlopeAt(const Tensor& ranks) const {
  const Tensor all = WithUnitRank(ranks);
  return (modes_before_ * all.index_select(0, previous_) +
          modes_after_ * all.index_select(0, next_))
      .unsqueeze(1);
}

Tensor RankControl::Size() const { return SizeAt(Counts()); }

Tensor RankControl::RelaxedSize() const { return SizeAt(Sums()); }

Tensor RankControl::Prunable(const Tensor& merit) const {
  const Tensor& live = trains_.live();
  const int64_t count = std::min<int64_t>(std::max(min_rank_, 1), live.size(1));
  const Tensor largest =
      std::get<1>(merit.masked_fill(~live, -1e30).topk(count, 1));
  return live &
         live.new_ones(live.sizes())
             .scatter_(1, largest, (least_ == 0).expand(largest.sizes()));
}

Tensor RankControl::Pull() const {
  return SlopeAt(Sums()).to(trains_.gates().dtype()) *
         Prunable(trains_.gates());
}

fused::GateMatrix RankControl::AsMatrix() const {
  const Tensor& live = trains_.live();
  const auto list = [](const Tensor& t) { return t.const_data_ptr<int64_t>(); };
  return {trains_.gates().data_ptr<float>(),
          live.data_ptr<bool>(),
          static_cast<int>(live.size(0)),
          static_cast<int>(live.size(1)),
          list(modes_before_),
          list(modes_after_),
          list(previous_),
          list(next_),
          list(layer_),
          list(least_),
          min_rank_,
          static_cast<float>(kGateThreshold)};
}

Tensor RankControl::KernelScratch() const {
  return least_.new_empty({3, least_.size(0) + 1}, at::kDouble);
}

bool RankControl::HasKernels() const {
  return trains_.kernels().optimizer_kernels() != nullptr;
}

void RankControl::Penalise(const fused::GatePenalties& penalties) const {
  trains_.kernels().optimizer_kernels()->Penalise(AsMatrix(), penalties,
                                                  KernelScratch());
}

void RankControl::Prune(const Tensor& floor) {
  if (HasKernels()) {
    trains_.kernels().optimizer_kernels()->Prune(AsMatrix(), floor,
                                                 KernelScratch());
    return;
  }
  const Tensor dying =
      Prunable(trains_.gates()) & (trains_.gates() <= kGateThreshold);
  const Tensor counts = Counts();
  // Neighbours share a core, so this may overstate what earlier deaths save.
  // A gate spared by that dies in a later step.
  const Tensor saving = SlopeAt(counts) * dying;
  const Tensor saved_before =
      saving.flatten().cumsum(0).view_as(saving) - saving;
  Kill(dying & ((saved_before < SizeAt(counts) - floor) | (floor <= 0)));
}

void RankControl::Kill(const Tensor& dying) {
  const Tensor& live = trains_.live();
  live.bitwise_and_(~dying);
  if (min_rank_ == 0) {
    // One empty bond makes the whole layer zero, so its other cores go too.
    const Tensor empty = (~live.any(1)).to(at::kLong);
    const Tensor in_layer = empty.new_zeros(empty.sizes())
                                .index_add_(0, layer_, empty)
                                .index_select(0, layer_);
    live.bitwise_and_((in_layer == 0).unsqueeze(1));
  }
  // Spared gates wait just above the threshold.
  trains_.gates().clamp_min_(1.01 * kGateThreshold).mul_(live);
}

void RankControl::ForceDownTo(int64_t size, const Tensor& scores) {
  KillLeast(
      size, [&] { return Size(); }, [&] { return SlopeAt(Counts()); }, scores);
}

Tensor RankControl::CostOfEachBond(const Costs& costs) const {
  std::vector<double> all(trains_.live().size(0));
  for (const TensorTrains::Train& train : trains_.trains()) {
    if (const auto cost = costs.find(train.plan.name()); cost != costs.end()) {
      all[train.first_bond + train.plan.row_modes_size() - 1] =
          static_cast<double>(cost->second);
    }
  }
  return at::tensor(all).to(least_.device());
}

void RankControl::ForceCostDownTo(int64_t cost, const Costs& costs,
                                  const Tensor& scores) {
  const Tensor slope = CostOfEachBond(costs);
  KillLeast(
      cost, [&] { return Counts().dot(slope); },
      [&] { return slope.unsqueeze(1); }, scores);
}

void RankControl::KillLeast(int64_t limit, absl::FunctionRef<Tensor()> measure,
                            absl::FunctionRef<Tensor()> slope,
                            const Tensor& scores) {
  const Tensor floor =
      at::tensor({static_cast<double>(limit)}).to(least_.device());
  while ((measure() > floor).item<bool>()) {
    const Tensor merit =
        scores.defined() ? scores / slope().clamp_min(1) : trains_.gates();
    const Tensor prunable = Prunable(merit) & (slope() > 0);
    if (!prunable.any().item<bool>()) return;
    // The weakest gates, as many as are sure not to overshoot by a whole gate.
    const Tensor order = merit.masked_fill(~prunable, 1e30)
                             .flatten()
                             .argsort(/*stable=*/true, 0, /*descending=*/false);
    const Tensor saving = (slope() * prunable).flatten().index_select(0, order);
    const Tensor needed = saving.cumsum(0) - saving < measure() - floor;
    Kill(prunable & needed.scatter(0, order, needed).view_as(prunable));
  }
}

}  // namespace rankfold
