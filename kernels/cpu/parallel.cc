#include "kernels/cpu/parallel.h"

#include <omp.h>
#include <xmmintrin.h>

#include <atomic>

#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {

int Threads() { return omp_get_max_threads(); }

void InParallel(int64_t size, int64_t grain,
                absl::FunctionRef<void(int part, Range)> work) {
  if (size == 0) return;
  const int parts =
      static_cast<int>(std::clamp<int64_t>(size / grain, 1, Threads()));
  const bool bf16 = Bf16Operands::On();
#pragma omp parallel for schedule(static, 1) if (parts > 1)
  for (int part = 0; part < parts; ++part) {
    // Softmax tails and idle moments go denormal, which is very slow.
    constexpr unsigned kFlushDenormals = 0x8040;
    const unsigned control = _mm_getcsr();
    _mm_setcsr(control | kFlushDenormals);
    const Bf16Operands operands(bf16);
    const int64_t begin = size * part / parts;
    work(part, {begin, size * (part + 1) / parts - begin});
    _mm_setcsr(control);
  }
}

bool SplitsColumns(int64_t tokens, int64_t columns) {
  return tokens <= 2 * kGroup &&
         columns / kPanel >= std::min<int64_t>(Threads(), tokens / kTokenTile);
}

void InPanels(int64_t columns, absl::FunctionRef<void(int part, Range)> work) {
  InParallel((columns + kPanel - 1) / kPanel, 1, [&](int part, Range panels) {
    const int64_t begin = panels.begin * kPanel;
    work(part, {begin, std::min(panels.size * kPanel, columns - begin)});
  });
}

void EachInParallel(int64_t count, absl::FunctionRef<void(int64_t)> work) {
  std::atomic<int64_t> next = 0;
  InParallel(count, 1, [&](int, Range) {
    for (int64_t item = next++; item < count; item = next++) work(item);
  });
}

PartialSums::PartialSums(int64_t rows, int64_t columns)
    : rows_(rows), columns_(columns), buffers_(Threads()), parts_(Threads()) {}

Matrix PartialSums::Start(int part) {
  return parts_[part] = buffers_[part].Zeros(rows_, columns_);
}

ConstMatrix PartialSums::Total() {
  if (parts_[0].data == nullptr) Start(0);
  for (size_t part = 1; part < parts_.size(); ++part) {
    Add(parts_[part], parts_[0]);
  }
  return parts_[0];
}

}  // namespace rankfold::fused::cpu
