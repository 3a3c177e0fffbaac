#include "core/layers/tensor_trains.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "core/layers/autograd.h"

namespace rankfold {
namespace {

using at::Tensor;
using Train = TensorTrains::Train;

// The paper's 1 would drown the position embeddings.
constexpr double kEmbeddingSigma = 0.05;
// Each id has entries of its own, which stay noise if it is rare.
constexpr double kPlainTableSigma = 0.02;

bool IsEmbedding(const v1::LayerPlan& plan) {
  return plan.format() == v1::LayerPlan::FORMAT_TTM;
}

// Of the entries of the cores' product.
double UsualSigma(const v1::LayerPlan& plan) {
  if (!IsEmbedding(plan)) return 1 / std::sqrt(plan.rows() + plan.columns());
  return IsPlainTable(plan) ? kPlainTableSigma : kEmbeddingSigma;
}

// The number of cores in the left half.
int LeftCores(const v1::LayerPlan& plan) {
  return IsEmbedding(plan) ? (plan.row_modes_size() + 1) / 2
                           : plan.row_modes_size();
}

// Gives all cores about the same spectral norm, and their product one that does
// not depend on the order, the ranks or the width.
double BalancedDeviation(const Shape& shape, const Unfolding& unfolding,
                         size_t cores) {
  constexpr double kStartingNorm = 0.5;
  const int64_t rows = Product(std::span(shape).first(unfolding.row_axes));
  const int64_t columns = Product(std::span(shape).subspan(unfolding.row_axes));
  const double norm =
      kStartingNorm * std::sqrt(std::max(1.0, unfolding.fan_ratio));
  return std::pow(norm, 1 / static_cast<double>(cores)) /
         std::sqrt(std::max<int64_t>({rows, columns, 1}));
}

class TtLinear : public Linear {
 public:
  TtLinear(const Train& train, const Parameter* bias)
      : train_(train), bias_(bias) {}

  Tensor Apply(const Tensor& x) const override {
    return rankfold::Apply(Factors(), x);
  }

  LazyLogits AsLogits(const Tensor& x) const override {
    const LowRank layer = Factors();
    return {layer.Project(x), layer.b.t(), Widened(layer.bias)};
  }

  std::optional<int64_t> Rank() const override { return train_.left.size(2); }

  LowRank Factors() const override {
    return {Unpadded(train_.left.squeeze(0), 0, train_.plan.rows()),
            Unpadded(train_.right.squeeze(2), 1, train_.plan.columns()),
            StoredValueOf(bias_)};
  }

 private:
  const Train& train_;
  const Parameter* bias_;
};

class TtmEmbedding : public Embedding {
 public:
  TtmEmbedding(const Train& train, const Kernels& kernels)
      : train_(train), kernels_(kernels) {}

  Tensor Lookup(const Tensor& ids) const override {
    const v1::LayerPlan& plan = train_.plan;
    const int middle = LeftCores(plan);
    const Tensor left = RowsFirst(train_.left, 0, middle).squeeze(1);
    const Tensor right =
        RowsFirst(train_.right, middle, plan.row_modes_size()).squeeze(3);
    return Unpadded(kernels_.TtmLookup(left, right, ids, plan.rows()), 1,
                    plan.columns());
  }

 private:
  // A half's modes alternate between rows and columns. This gives it the axes
  // (rows, first rank, columns, last rank).
  Tensor RowsFirst(const Tensor& half, int begin, int end) const {
    Shape modes;
    Shape rows;
    Shape columns;
    for (int k = begin; k < end; ++k) {
      modes.push_back(train_.plan.row_modes(k));
      rows.push_back(std::ssize(modes));
      modes.push_back(train_.plan.column_modes(k));
      columns.push_back(std::ssize(modes));
    }
    Shape order = rows;
    order.push_back(0);
    order.insert(order.end(), columns.begin(), columns.end());
    order.push_back(std::ssize(order));
    const int count = end - begin;
    return half.unflatten(1, modes)
        .permute(order)
        .flatten(0, count - 1)
        .flatten(2, count + 1);
  }

  const Train& train_;
  const Kernels& kernels_;
};

// For each rank, a row that starts with that many true values.
Tensor LiveFlags(const std::vector<int64_t>& ranks) {
  const Tensor column = at::tensor(ranks).unsqueeze(1);
  return at::arange(std::ranges::max(ranks), column.options()) < column;
}

}  // namespace

TensorTrains::TensorTrains(const std::vector<v1::LayerPlan>& layers,
                           Parameters& parameters, const Kernels& kernels,
                           double sigma)
    : parameters_(parameters), kernels_(kernels) {
  std::vector<int64_t> ranks;
  for (const v1::LayerPlan& plan : layers) {
    if (plan.format() == v1::LayerPlan::FORMAT_DENSE) continue;
    Train& train = trains_.emplace_back(
        Train{.plan = plan, .first_bond = std::ssize(ranks)});
    ranks.insert(ranks.end(), plan.ranks().begin(), plan.ranks().end());
    const std::vector<Shape> shapes = CoreShapes(plan, plan.ranks());
    const double share = std::pow(sigma > 0 ? sigma : UsualSigma(plan),
                                  1 / static_cast<double>(shapes.size()));
    for (const Shape& shape : shapes) {
      const std::string name = CoreName(plan.name(), train.cores.size());
      const auto unfolding = parameters.unfoldings().find(name);
      train.cores.push_back(&parameters.AddNormal(
          name, IsEmbedding(plan) ? Role::kEmbeddingCore : Role::kCore, shape,
          unfolding == parameters.unfoldings().end()
              ? share / std::sqrt(std::max<int64_t>(shape.back(), 1))
              : BalancedDeviation(shape, unfolding->second, shapes.size())));
    }
  }
  live_ = LiveFlags(ranks).to(parameters.device());
  gates_ = &parameters.Add("gates", Role::kGate, live_.to(at::kFloat));
}

const Train& TensorTrains::Find(const std::string& name) const {
  const auto found = std::ranges::find_if(
      trains_, [&](const Train& train) { return train.plan.name() == name; });
  TORCH_CHECK(found != trains_.end(), name, " is not a tensor train");
  return *found;
}

std::unique_ptr<Linear> TensorTrains::MakeLinear(const std::string& name) {
  const Train& train = Find(name);
  const int64_t outputs = train.plan.columns();
  return std::make_unique<TtLinear>(
      train, train.plan.bias()
                 ? &parameters_.AddUniform(name + ".bias", outputs,
                                           1 / std::sqrt(outputs))
                 : nullptr);
}

std::unique_ptr<Embedding> TensorTrains::MakeEmbedding(
    const std::string& name) {
  return std::make_unique<TtmEmbedding>(Find(name), kernels_);
}

void TensorTrains::Merge() {
  std::vector<CoreRun> runs;
  for (const Train& train : trains_) {
    const int64_t cores = std::ssize(train.cores);
    for (int64_t k = 0; k < cores; ++k) {
      if (k == 0 || k == LeftCores(train.plan)) runs.emplace_back();
      runs.back().cores.push_back(train.cores[k]->value);
      runs.back().gate_rows.push_back(k + 1 < cores ? train.first_bond + k
                                                    : -1);
    }
  }
  const auto halves =
      kernels_.MergeCoresCached(runs, gates_->value * live_, merge_cache_);
  for (size_t i = 0; i < trains_.size(); ++i) {
    trains_[i].left = halves[2 * i];
    trains_[i].right = halves[2 * i + 1];
  }
}

void TensorTrains::Release() {
  for (Train& train : trains_) {
    train.left.reset();
    train.right.reset();
  }
}

void TensorTrains::WhileMerged(absl::FunctionRef<void()> passes) {
  Merge();
  std::vector<Tensor> halves;
  std::vector<Tensor> leaves;
  for (Train& train : trains_) {
    for (Tensor* half : {&train.left, &train.right}) {
      halves.push_back(*half);
      *half = leaves.emplace_back(half->detach().set_requires_grad(true));
    }
  }
  passes();
  Release();
  BackwardThrough(halves, leaves);
}

void TensorTrains::ShrinkTo(const std::vector<int64_t>& ranks) {
  const Tensor column = at::tensor(ranks).to(live_.device()).unsqueeze(1);
  live_.bitwise_and_(at::arange(live_.size(1), column.options()) < column);
  Compact();
}

bool TensorTrains::Compact() {
  const Tensor counts = live_.sum(1).cpu();
  const int64_t* first = counts.const_data_ptr<int64_t>();
  const std::vector<int64_t> ranks(first, first + counts.numel());
  bool changed = false;
  for (const Train& train : trains_) {
    for (size_t k = 0; k + 1 < train.cores.size(); ++k) {
      const int64_t bond = train.first_bond + static_cast<int64_t>(k);
      if (ranks[bond] == train.cores[k]->value.size(-1)) continue;
      changed = true;
      const Tensor kept = live_[bond].nonzero().flatten();
      Parameters::Slice(*train.cores[k], [&](const Tensor& tensor) {
        return tensor.index_select(-1, kept);
      });
      Parameters::Slice(*train.cores[k + 1], [&](const Tensor& tensor) {
        return tensor.index_select(0, kept);
      });
    }
  }
  if (!changed) return false;
  // Both masks run through each row's live gates in the same order.
  const Tensor packed = LiveFlags(ranks).to(live_.device());
  Parameters::Slice(*gates_, [&](const Tensor& tensor) {
    return tensor.new_zeros(packed.sizes())
        .masked_scatter_(packed, tensor.masked_select(live_));
  });
  live_ = packed;
  merge_cache_.reset();
  parameters_.Pack();
  return true;
}

LayerRanks TensorTrains::Ranks() const {
  LayerRanks ranks;
  for (const Train& train : trains_) {
    for (size_t k = 1; k < train.cores.size(); ++k) {
      ranks[train.plan.name()].push_back(
          static_cast<int>(train.cores[k]->value.size(0)));
    }
  }
  return ranks;
}

std::map<std::string, Tensor> TensorTrains::GatedCores() const {
  const Tensor effective = gates() * live_;
  std::map<std::string, Tensor> cores;
  for (const Train& train : trains_) {
    int64_t bond = train.first_bond;
    for (const Parameter* core : train.cores) {
      Tensor value = Widened(core->value.detach());
      if (core != train.cores.back()) {
        value = value * effective[bond++].narrow(0, 0, value.size(-1));
      }
      cores[core->name] = value;
    }
  }
  return cores;
}

}  // namespace rankfold
