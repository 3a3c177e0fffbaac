#include "kernels/step_formats.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "kernels/cpu/parallel.h"
#include "kernels/operators/views.h"

namespace rankfold {
namespace {

using at::Tensor;
using fused::Range;
namespace cpu = fused::cpu;

// Narrower tensors are a small part of a step's memory.
constexpr int64_t kLeastNarrowedColumns = 32;
// Up to this, converting whole tensors costs more than the product saves.
constexpr int64_t kMostThinSide = 128;

thread_local const StepFormats::Choice* current_formats = nullptr;

// A narrow copy that some operator still holds.
struct NarrowCopy {
  using Weak = c10::weak_intrusive_ptr<at::TensorImpl, at::UndefinedTensorImpl>;

  Weak source;
  int64_t version;
  SavedAs format;
  Weak copy;
};
thread_local std::vector<NarrowCopy> narrow_copies;

// At most 15 rows or 3% more.
int64_t PaddedRows(int64_t rows) {
  const int64_t unit = std::max<int64_t>(
      16, static_cast<int64_t>(std::bit_floor<uint64_t>(rows)) / 32);
  return (rows + unit - 1) / unit * unit;
}

void OverRows(int64_t rows, int64_t columns,
              absl::FunctionRef<void(Range)> work) {
  cpu::InParallel(rows, 1 + (1 << 14) / (columns + 1),
                  [&](int, Range own) { work(own); });
}

uint16_t* Bf16Row(const Tensor& matrix, int64_t row) {
  return static_cast<uint16_t*>(matrix.data_ptr()) + row * matrix.size(1);
}

int64_t RestoredColumns(const Tensor& saved) {
  return saved.scalar_type() == at::kByte ? cpu::ScaledFp8Size(saved.size(1))
                                          : saved.size(1);
}

Tensor Narrowed(const Tensor& x, SavedAs format) {
  const fused::ConstMatrix from = fused::View(x);
  if (format == SavedAs::kBf16) {
    const Tensor padded =
        x.new_empty({PaddedRows(from.rows), from.columns}, at::kBFloat16);
    std::fill(Bf16Row(padded, from.rows), Bf16Row(padded, padded.size(0)), 0);
    OverRows(from.rows, from.columns, [&](Range rows) {
      cpu::ToBf16(from.Row(rows.begin), rows.size * from.columns,
                  Bf16Row(padded, rows.begin));
    });
    return padded.narrow(0, 0, from.rows);
  }
  const int64_t bytes = cpu::ScaledFp8Bytes(from.columns);
  Tensor codes = x.new_empty({from.rows, bytes}, at::kByte);
  auto* first = codes.data_ptr<uint8_t>();
  OverRows(from.rows, from.columns, [&](Range rows) {
    for (int64_t i = rows.begin; i < rows.end(); ++i) {
      cpu::ToScaledFp8(from.Row(i), from.columns, first + i * bytes);
    }
  });
  return codes;
}

bool Narrows(const Tensor& x) {
  return StepFormats::For(x) != nullptr && x.dim() == 2 &&
         x.size(1) >= kLeastNarrowedColumns;
}

Tensor SharedCopy(const Tensor& x, SavedAs format) {
  std::erase_if(narrow_copies, [](const NarrowCopy& one) {
    return one.source.expired() || one.copy.expired();
  });
  for (const NarrowCopy& one : narrow_copies) {
    if (one.source._unsafe_get_target() == x.unsafeGetTensorImpl() &&
        one.version == x._version() && one.format == format) {
      return Tensor(one.copy.lock());
    }
  }
  Tensor copy = Narrowed(x.contiguous(), format);
  narrow_copies.push_back({NarrowCopy::Weak(x.getIntrusivePtr()), x._version(),
                           format, NarrowCopy::Weak(copy.getIntrusivePtr())});
  return copy;
}

// Which instructions oneDNN takes depends on the machine, so this is where its
// product meets the reference.
bool LibraryMultipliesBf16() {
  const Tensor exact =
      at::arange(96 * 96, at::kFloat).sin().view({96, 96}).to(at::kBFloat16);
  const Tensor wide = exact.to(at::kFloat);
  const Tensor expected = wide.mm(wide.t());
  return ((exact.mm(exact.t()) - expected).norm() <= 0x1p-8 * expected.norm())
      .item<bool>();
}

}  // namespace

StepFormats::Choice StepFormats::Fastest(SavedAs saved, bool bf16) {
  // MKL leaves AMD's AVX-512 unused. Intel's AVX-512 BF16 is no faster than its
  // FP32, but its AMX is.
  static const bool zen = cpu::HasBf16Products() && __builtin_cpu_is("amd");
  if (!bf16) return {.saved = saved, .own_products = zen};
  static const bool products =
      (zen || cpu::HasAmx()) && LibraryMultipliesBf16();
  return {saved, products, /*bf16_tiles=*/zen, /*own_products=*/zen};
}

StepFormats::StepFormats(Choice choice)
    : choice_(choice),
      outer_(std::exchange(current_formats, &choice_)),
      tiles_(choice.bf16_tiles) {}

StepFormats::~StepFormats() {
  current_formats = outer_;
  narrow_copies.clear();
}

const StepFormats::Choice* StepFormats::For(const Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat ? current_formats
                                                               : nullptr;
}

Tensor Saved(const Tensor& x, SavedAs narrowest) {
  if (!Narrows(x) || current_formats->saved == SavedAs::kFp32) return x;
  return SharedCopy(x, std::min(current_formats->saved, narrowest));
}

void RestoreRows(const Tensor& saved, Range rows, fused::Matrix to) {
  if (saved.scalar_type() == at::kFloat) {
    cpu::Copy(RowsOf(fused::View(saved), rows), to);
    return;
  }
  const bool fp8 = saved.scalar_type() == at::kByte;
  const int64_t stride = saved.size(1) * saved.element_size();
  const auto* row =
      static_cast<const uint8_t*>(saved.const_data_ptr()) + rows.begin * stride;
  for (int64_t i = 0; i < rows.size; ++i, row += stride) {
    if (fp8) {
      cpu::FromScaledFp8(row, to.columns, to.Row(i));
    } else {
      cpu::FromBf16(reinterpret_cast<const uint16_t*>(row), to.columns,
                    to.Row(i));
    }
  }
}

Tensor SavedInFp8(const Tensor& x) {
  return Narrows(x) ? SharedCopy(x, SavedAs::kFp8) : x;
}

Tensor Restored(const Tensor& saved) {
  if (current_formats == nullptr || !saved.defined() ||
      (saved.scalar_type() != at::kBFloat16 &&
       saved.scalar_type() != at::kByte)) {
    return saved;
  }
  Tensor wide =
      saved.new_empty({saved.size(0), RestoredColumns(saved)}, at::kFloat);
  const fused::Matrix to = fused::View(wide);
  OverRows(to.rows, to.columns,
           [&](Range rows) { RestoreRows(saved, rows, RowsOf(to, rows)); });
  return wide;
}

bool TakesBf16(const Tensor& x, int64_t rows, int64_t columns) {
  const StepFormats::Choice* formats = StepFormats::For(x);
  return formats != nullptr && formats->bf16_products && x.dim() == 2 &&
         x.size(0) > 0 && std::min(rows, columns) > kMostThinSide;
}

Tensor PaddedBf16(const Tensor& x) {
  // Every BF16 activation comes from Narrowed, and has its padding.
  const Tensor rows = x.scalar_type() == at::kBFloat16
                          ? x
                          : SharedCopy(Restored(x), SavedAs::kBf16);
  return rows.as_strided({PaddedRows(rows.size(0)), rows.size(1)},
                         {rows.size(1), 1});
}

Tensor WidenedRows(const Tensor& padded, int64_t rows, const Tensor& bias) {
  Tensor wide = padded.new_empty({rows, padded.size(1)}, at::kFloat);
  const fused::Matrix to = fused::View(wide);
  const Tensor dense_bias = bias.defined() ? bias.contiguous() : bias;
  const fused::ConstMatrix addend =
      bias.defined() ? fused::View(dense_bias, 1, to.columns) : fused::Matrix{};
  OverRows(rows, to.columns, [&](Range own) {
    for (int64_t i = own.begin; i < own.end(); ++i) {
      cpu::FromBf16(Bf16Row(padded, i), to.columns, to.Row(i));
      cpu::Add(addend, to.Rows(i, 1));
    }
  });
  return wide;
}

}  // namespace rankfold
