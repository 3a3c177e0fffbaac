#include "kernels/products.h"

#include <ATen/ops/_foreach_add.h>

#include <vector>

#include "kernels/cpu/large_product.h"
#include "kernels/cpu/parallel.h"
#include "kernels/operators/views.h"
#include "kernels/step_formats.h"

namespace rankfold {
namespace {

using at::Tensor;
namespace cpu = fused::cpu;

// Additions that are worth a thread.
constexpr int64_t kLeastAdditions = 1 << 16;

bool TakesOwnLoops(const Tensor& a, const Tensor& b) {
  const StepFormats::Choice* formats = StepFormats::For(a);
  return formats != nullptr && formats->own_products && a.dim() == 2 &&
         b.dtype() == a.dtype() && a.numel() > 0 && b.numel() > 0;
}

void MultiplyInto(Tensor a, Tensor b, const Tensor& c, bool add) {
  TORCH_CHECK(a.size(1) == b.size(0), "cannot multiply ", a.sizes(), " by ",
              b.sizes());
  const auto operand = [](Tensor& x) {
    if (x.stride(0) != 1 && x.stride(1) != 1) x = x.contiguous();
    const int across = x.stride(1) == 1 ? 1 : 0;
    return cpu::Operand{{x.const_data_ptr<float>(), x.size(1 - across),
                         x.size(across), x.stride(1 - across)},
                        across == 0};
  };
  cpu::MultiplyLarge(operand(a), operand(b),
                     fused::View(c, a.size(0), b.size(1)), add);
}

struct Addition {
  void Run(cpu::Buffer& buffer) const {
    if (!bf16) {
      cpu::Add(term, {static_cast<float*>(sum), 1, term.columns});
      return;
    }
    const fused::Matrix wide = buffer.Packed(1, term.columns);
    cpu::FromBf16(static_cast<uint16_t*>(sum), wide.columns, wide.data);
    cpu::Add(term, wide);
    cpu::ToBf16(wide.data, wide.columns, static_cast<uint16_t*>(sum));
  }

  // One row.
  fused::ConstMatrix term;
  void* sum;
  bool bf16;
};

}  // namespace

Tensor Product(const Tensor& a, const Tensor& b) {
  if (!TakesOwnLoops(a, b)) return a.mm(b);
  Tensor product = a.new_empty({a.size(0), b.size(1)});
  MultiplyInto(a, b, product, /*add=*/false);
  return product;
}

void AddProduct(const Tensor& a, const Tensor& b, const Tensor& sum) {
  if (sum.dtype() != a.dtype()) {
    sum.add_(Product(a, b));
  } else if (TakesOwnLoops(a, b) && sum.is_contiguous()) {
    MultiplyInto(a, b, sum, /*add=*/true);
  } else {
    sum.addmm_(a, b);
  }
}

void AddEach(at::TensorList terms, at::TensorList sums) {
  if (sums.empty()) return;
  if (StepFormats::For(terms[0]) == nullptr) {
    at::_foreach_add_(sums, terms);
    return;
  }
  std::vector<Addition> additions;
  int64_t entries = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    const int64_t size = sums[i].numel();
    if (size > kLeastAdditions || !sums[i].is_contiguous() ||
        terms[i].scalar_type() != at::kFloat) {
      sums[i].add_(terms[i]);
      continue;
    }
    TORCH_CHECK(terms[i].sizes() == sums[i].sizes(), "cannot add ",
                terms[i].sizes(), " to ", sums[i].sizes());
    additions.push_back({fused::View(terms[i]).Reshaped(1, size),
                         sums[i].data_ptr(),
                         sums[i].scalar_type() == at::kBFloat16});
    entries += size;
  }
  const int64_t count = std::ssize(additions);
  cpu::InParallel(count, 1 + count * kLeastAdditions / (entries + 1),
                  [&](int, fused::Range own) {
                    cpu::Buffer buffer;
                    for (int64_t i = own.begin; i < own.end(); ++i) {
                      additions[i].Run(buffer);
                    }
                  });
}

}  // namespace rankfold
