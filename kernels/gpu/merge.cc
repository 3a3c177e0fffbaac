// Each run is multiplied out from its end with the lower rank, where the
// partial products are small. The k-th products of all runs share a launch.

#include <c10/util/accumulate.h>

#include <algorithm>
#include <utility>

#include "kernels/gpu/operations.h"
#include "kernels/operators/views.h"

namespace rankfold::fused::gpu {
namespace {

using at::Tensor;

// Its inputs are the gates, and then the cores.
class MergeOperation : public Operation {
 public:
  MergeOperation(const Context& context, std::span<const CoreRun> runs)
      : Operation(context) {
    for (const CoreRun& run : runs) AddRun(run);
  }

  Tensors Forward() override {
    const Tensor& gates = inputs_[0].value;
    Tensors outputs;
    for (const size_t result : results_) {
      const Part& part = parts_[result];
      outputs.push_back(gates.new_empty({part.left, part.modes, part.right}));
    }
    values_ = gates.new_empty({inner_entries_});
    cuda::GateCores(context_.queue,
                    Cores(Addresses(values_, outputs), nullptr));
    const std::vector<float*> at = Addresses(values_, outputs);
    for (const std::vector<Join>& level : levels_) {
      std::vector<cuda::SmallProduct> products;
      for (const Join& join : level) {
        const auto [rows, depth, columns] = SizesOf(join);
        products.push_back({{at[join.first], depth, 1},
                            {at[join.second], 1, columns},
                            at[join.result],
                            rows,
                            columns,
                            depth});
      }
      cuda::MultiplyAll(context_.queue, products, /*add=*/false);
    }
    return outputs;
  }

  void Backward(const Tensors& incoming) override {
    // One launch zeroes both.
    const Tensor& gates = inputs_[0].value;
    const Tensor sums = values_.new_zeros({inner_entries_ + gates.numel()});
    inputs_[0].gradient = sums.slice(0, inner_entries_).view_as(gates);
    // No result is an operand, so its gradient can stand in for its value.
    const std::vector<float*> at = Addresses(values_, incoming);
    const std::vector<float*> gradient = Addresses(sums, incoming);
    for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
      std::vector<cuda::SmallProduct> products;
      for (const Join& join : *level) {
        const auto [rows, depth, columns] = SizesOf(join);
        products.push_back({{gradient[join.result], columns, 1},
                            {at[join.second], columns, 1},
                            gradient[join.first],
                            rows,
                            depth,
                            columns});
        products.push_back({{at[join.first], 1, depth},
                            {gradient[join.result], 1, columns},
                            gradient[join.second],
                            depth,
                            columns,
                            rows});
      }
      cuda::MultiplyAll(context_.queue, products, /*add=*/true);
    }
    cuda::GateCoresBackward(
        context_.queue, Cores(gradient, inputs_[0].gradient.data_ptr<float>()));
  }

 private:
  // A gated core, or a product of neighbours.
  struct Part {
    int64_t entries() const { return left * modes * right; }

    int64_t left, modes, right;
    // Its place among the inner parts, or -1 for a run's result.
    int64_t offset = -1;
  };
  struct Join {
    size_t first, second, result;
  };
  struct CorePart {
    size_t part;
    int64_t gate_row;
  };

  size_t AddPart(Part part, bool is_result) {
    if (is_result) {
      results_.push_back(parts_.size());
    } else {
      part.offset =
          std::exchange(inner_entries_, inner_entries_ + part.entries());
    }
    parts_.push_back(part);
    return parts_.size() - 1;
  }

  void AddRun(const CoreRun& run) {
    const size_t count = run.cores.size();
    TORCH_CHECK(count > 0, "a run needs a core");
    const size_t first = parts_.size();
    for (size_t k = 0; k < count; ++k) {
      const at::IntArrayRef shape = run.cores[k].sizes();
      TORCH_CHECK(k == 0 || parts_.back().right == shape.front(),
                  "neighbouring cores must share a rank");
      const Part part{shape.front(),
                      c10::multiply_integers(shape.slice(1, shape.size() - 2)),
                      shape.back()};
      cores_.push_back({AddPart(part, count == 1), run.gate_rows.at(k)});
    }
    const bool rightwards = parts_[first].left <= parts_.back().right;
    size_t product = rightwards ? first : first + count - 1;
    levels_.resize(std::max(levels_.size(), count - 1));
    for (size_t k = 1; k < count; ++k) {
      const size_t a = rightwards ? product : first + count - 1 - k;
      const size_t b = rightwards ? first + k : product;
      product = AddPart(
          {parts_[a].left, parts_[a].modes * parts_[b].modes, parts_[b].right},
          k + 1 == count);
      levels_[k - 1].push_back({a, b, product});
    }
  }

  // The rows, depth and columns of its product.
  std::array<int, 3> SizesOf(const Join& join) const {
    const Part& first = parts_[join.first];
    const Part& second = parts_[join.second];
    return {static_cast<int>(first.left * first.modes),
            static_cast<int>(first.right),
            static_cast<int>(second.modes * second.right)};
  }

  // Of each part.
  std::vector<float*> Addresses(const Tensor& inner,
                                const Tensors& results) const {
    std::vector<float*> addresses;
    addresses.reserve(parts_.size());
    auto result = results.begin();
    for (const Part& part : parts_) {
      addresses.push_back(part.offset >= 0
                              ? inner.data_ptr<float>() + part.offset
                              : (result++)->data_ptr<float>());
    }
    return addresses;
  }

  // Only the backward pass has `gate_gradients`.
  std::vector<cuda::GatedCore> Cores(const std::vector<float*>& addresses,
                                     float* gate_gradients) {
    const Matrix gates = View(inputs_[0].value);
    std::vector<cuda::GatedCore> all;
    for (const auto& [index, row] : cores_) {
      const Part& part = parts_[index];
      TORCH_CHECK(row < 0 || (row < gates.rows && part.right <= gates.columns),
                  "a core's gates lie outside the gate matrix");
      Input& input = inputs_[1 + all.size()];
      cuda::GatedCore& core = all.emplace_back(cuda::GatedCore{
          input.Numbers(), static_cast<int>(part.entries()),
          static_cast<int>(part.right), row < 0 ? nullptr : gates.Row(row),
          addresses[index]});
      if (gate_gradients == nullptr) continue;
      core.gradient = input.Gradient();
      if (row >= 0) core.gate_gradient = gate_gradients + row * gates.columns;
    }
    return all;
  }

  std::vector<Part> parts_;
  std::vector<CorePart> cores_;
  std::vector<size_t> results_;
  std::vector<std::vector<Join>> levels_;
  int64_t inner_entries_ = 0;
  // Of the inner parts.
  Tensor values_;
};

}  // namespace

Tensors MergeCores(const Context& context, std::span<const CoreRun> runs,
                   const Tensor& gates) {
  Tensors inputs = {gates};
  for (const CoreRun& run : runs) {
    inputs.insert(inputs.end(), run.cores.begin(), run.cores.end());
  }
  return Run(std::make_shared<MergeOperation>(context, runs), inputs);
}

}  // namespace rankfold::fused::gpu
