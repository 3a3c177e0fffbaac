#ifndef RANKFOLD_KERNELS_CPU_SIMD_SIMD_H_
#define RANKFOLD_KERNELS_CPU_SIMD_SIMD_H_

#include <array>
#include <cstdint>

#include "kernels/adam_arguments.h"
#include "kernels/cpu/matrix.h"
#include "kernels/pass_arguments.h"

// Single-threaded routines on tiles that fit in cache. Each is compiled for
// several instruction sets, and the best is chosen at run time. Any size may be
// 0, nothing needs padding, and nothing outside a view is touched.

namespace rankfold::fused::cpu {

// Whether the chosen instruction set has AVX-512 BF16, and the processor AMX.
bool HasBf16Products();
bool HasAmx();

// While it lives, this thread's products below round their operands to BF16, if
// HasBf16Products. Their sums stay FP32. InParallel passes it on.
class Bf16Operands {
 public:
  explicit Bf16Operands(bool on) : outer_(on_) { on_ = on; }
  Bf16Operands(const Bf16Operands&) = delete;
  Bf16Operands& operator=(const Bf16Operands&) = delete;
  ~Bf16Operands() { on_ = outer_; }

  static bool On() { return on_; }

 private:
  static inline thread_local bool on_ = false;
  bool outer_;
};

// One side of a product. Any matrix is one.
struct Factor {
  // NOLINTBEGIN(google-explicit-constructor): most are used once, as they are.
  Factor(ConstMatrix from = {}) : matrix(from) {}
  Factor(Matrix from) : matrix(from) {}
  // NOLINTEND(google-explicit-constructor)

  // Copies in the form that this thread's products read, for a matrix that many
  // of them share. The first two are for the right side.
  static Factor Prepared(ConstMatrix from, Buffer& buffer);
  static Factor Transposed(ConstMatrix from, Buffer& buffer);
  static Factor OnTheLeft(ConstMatrix from, bool transposed, Buffer& buffer);

  // A right side's leading part. `rows` is even, or all of them.
  Factor First(int64_t rows, int64_t columns) const {
    Factor part = *this;
    part.matrix =
        matrix.Rows(0, paired ? (rows + 1) / 2 : rows).Columns(0, columns);
    return part;
  }

  ConstMatrix matrix;
  // Whether each entry is two BF16 neighbours along the inner axis.
  bool paired = false;
};

// c = a * b, plus `bias` in every row if it is given. Meanwhile `wanted`, which
// is shaped like c if it is given, is fetched into the cache.
void Multiply(Factor a, Factor b, Matrix c, const float* bias = nullptr,
              ConstMatrix wanted = {});
// c += a * b
void MultiplyAdd(Factor a, Factor b, Matrix c);
// c = transpose(a) * b
void TransposedMultiply(ConstMatrix a, Factor b, Matrix c);
// c += transpose(a) * b
void TransposedMultiplyAdd(ConstMatrix a, Factor b, Matrix c);

// to += from. With a stride of 0, `to` sums the rows.
void Add(ConstMatrix from, Matrix to);

// The exact (erf) GELU, in place.
void Gelu(Matrix x);
// Also carries `gradient` from after the GELU to before it, and adds that
// gradient's column sums to `bias_gradient`, unless that is null.
void GeluBackward(Matrix x, Matrix gradient, float* bias_gradient);

// up = silu(gate) * up
void Gate(ConstMatrix gate, Matrix up);
// Turns `gate` and `up` into their gradients, and the gradient of Gate's result
// into that result.
void GateBackward(Matrix gate, Matrix up, Matrix gradient);

void Rotate(const Rotation& rotation, Matrix output);

struct RowDropout {
  // One StreamSeed for each row. Null turns dropout off.
  const uint32_t* seeds = nullptr;
  int32_t threshold = 0;
  float scale = 1;

  RowDropout From(int64_t row) const {
    return {seeds == nullptr ? nullptr : seeds + row, threshold, scale};
  }
};

// to = dropout(from). They may be the same.
void Drop(ConstMatrix from, RowDropout dropout, Matrix to);

// scores = dropout(softmax(scale * scores)). The one column of `mass`, if it
// has rows, gets the sum of what was kept.
void Softmax(Matrix scores, float scale, RowDropout dropout, Matrix mass);
// Repeats Softmax, and carries `gradient` from the weights to the scores.
// `mass_gradient` has rows if `mass` has.
void SoftmaxBackward(Matrix scores, float scale, RowDropout dropout,
                     Matrix mass, ConstMatrix mass_gradient, Matrix gradient);

// Returns `share` times the cross-entropy of one row of logits, and replaces
// them by its gradient.
float SoftmaxLoss(Matrix row, int64_t label, float share);

// LayerNorm or an RMS norm, in place.
void Normalise(Matrix x, const NormWeights& norm);
// Overwrites `x`. `gradient` and `x_gradient` may be the same. Adds to the two
// rows of `norm_gradient`: the weight's and the bias's.
void NormaliseBackward(Matrix x, const NormWeights& norm, ConstMatrix gradient,
                       Matrix x_gradient, Matrix norm_gradient);

struct AdamCoefficients {
  float gradient_scale, l2;
  // 1 - beta.
  float first_blend, second_blend;
  // The learning rate over the first moment's bias correction.
  float step_size;
  // The inverse of the second moment's bias correction.
  float second_correction;
  float epsilon;
  // The learning rate times the weight decay.
  float decay;
};

using DescentTotals = std::array<double, kDescentSums>;

// `range` starts an FP8 group.
void AdamUpdate(const AdamSpan& span, Range range,
                const AdamCoefficients& coefficients, DescentTotals& totals);

// One group, whose `range` is its largest size and its power. See kFp8Group.
void DecodeFp8(const uint8_t* codes, const float* range, int64_t size,
               float* exact);
void EncodeFp8(const float* exact, int64_t size, uint8_t* codes, float* range);

void ToBf16(const float* from, int64_t size, uint16_t* to);
void FromBf16(const uint16_t* from, int64_t size, float* to);

// Activations in FP8 (COAT, arXiv 2410.19313). Each group of a row is stored as
// an FP32 scale, and then its entries over that scale in E4M3.
inline constexpr int64_t kScaledGroup = 64;
constexpr int64_t ScaledFp8Bytes(int64_t size) {
  return size + 4 * ((size + kScaledGroup - 1) / kScaledGroup);
}
constexpr int64_t ScaledFp8Size(int64_t bytes) {
  return bytes - 4 * ((bytes + kScaledGroup + 3) / (kScaledGroup + 4));
}
void ToScaledFp8(const float* from, int64_t size, uint8_t* to);
void FromScaledFp8(const uint8_t* from, int64_t size, float* to);

}  // namespace rankfold::fused::cpu

#endif  // RANKFOLD_KERNELS_CPU_SIMD_SIMD_H_
