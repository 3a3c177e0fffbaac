#include <memory>

#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/matrix.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {
namespace {

// Splits the gated core's gradient, in core.gradient, between core and gate.
void Ungate(const Core& core) {
  if (core.gate == nullptr) return;
  const int64_t size = core.left_rank * core.modes * core.right_rank;
  for (int64_t at = 0; at < size; at += core.right_rank) {
    for (int64_t j = 0; j < core.right_rank; ++j) {
      core.gate_gradient[j] += core.gradient[at + j] * core.values[at + j];
      core.gradient[at + j] *= core.gate[j];
    }
  }
}

// The product of a run's gated cores, as that of two shorter runs. It grows
// from the end with the lower rank, which keeps the partial products small.
class Product {
 public:
  explicit Product(std::span<const Core> run) : run_(run) {
    for (const Core& core : run) modes_ *= core.modes;
    if (run.size() == 1) return;
    const size_t split =
        run.front().left_rank > run.back().right_rank ? 1 : run.size() - 1;
    left_ = std::make_unique<Product>(run.first(split));
    right_ = std::make_unique<Product>(run.subspan(split));
    left_->Keep();
    right_->Keep();
  }

  void Write(float* product) const {
    if (left_ != nullptr) {
      Multiply(left(), right(), Whole(product));
      return;
    }
    const Core& core = run_.front();
    const ConstMatrix values = ByRightRank(core.values);
    if (core.gate == nullptr) {
      Copy(ByLeftRank(core.values), ByLeftRank(product));
      return;
    }
    for (int64_t i = 0; i < values.rows; ++i) {
      for (int64_t j = 0; j < values.columns; ++j) {
        product[i * values.columns + j] = values.Row(i)[j] * core.gate[j];
      }
    }
  }

  void Backward(const float* gradient) const {
    if (left_ == nullptr) {
      Copy(ByLeftRank(gradient), ByLeftRank(run_.front().gradient));
      Ungate(run_.front());
      return;
    }
    Buffer transposed;
    Buffer buffer;
    Matrix part = buffer.Packed(left().rows, left().columns);
    Multiply(Whole(gradient), transposed.TransposeOf(right()), part);
    left_->Backward(part.data);
    part = buffer.Packed(right().rows, right().columns);
    TransposedMultiply(left(), Whole(gradient), part);
    right_->Backward(part.data);
  }

 private:
  void Keep() {
    values_ = run_.front().values;
    if (run_.size() == 1 && run_.front().gate == nullptr) return;
    const ConstMatrix shape = ByLeftRank(values_);
    float* kept = buffer_.Packed(shape.rows, shape.columns).data;
    Write(kept);
    values_ = kept;
  }

  template <typename T>
  MatrixView<T> ByLeftRank(T* data) const {
    return MatrixView<T>{data}.Reshaped(run_.front().left_rank,
                                        modes_ * run_.back().right_rank);
  }
  template <typename T>
  MatrixView<T> ByRightRank(T* data) const {
    return MatrixView<T>{data}.Reshaped(run_.front().left_rank * modes_,
                                        run_.back().right_rank);
  }
  // Shaped as left() * right().
  template <typename T>
  MatrixView<T> Whole(T* data) const {
    return MatrixView<T>{data}.Reshaped(left().rows, right().columns);
  }

  ConstMatrix left() const { return left_->ByRightRank(left_->values_); }
  ConstMatrix right() const { return right_->ByLeftRank(right_->values_); }

  std::span<const Core> run_;
  int64_t modes_ = 1;
  std::unique_ptr<Product> left_, right_;
  Buffer buffer_;
  const float* values_ = nullptr;
};

}  // namespace

void CpuPasses::Forward(std::span<const MergeRun> runs) const {
  // Every token would share the errors of a rounded product of cores.
  const Bf16Operands exact(false);
  EachInParallel(std::ssize(runs), [&](int64_t i) {
    Product(runs[i].cores).Write(runs[i].product);
  });
}

void CpuPasses::Backward(std::span<const MergeRun> runs) const {
  const Bf16Operands exact(false);
  EachInParallel(std::ssize(runs), [&](int64_t i) {
    Product(runs[i].cores).Backward(runs[i].product);
  });
}

}  // namespace rankfold::fused::cpu
