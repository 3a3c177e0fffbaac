#include "kernels/stored_numbers.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include <limits>

#include "kernels/two_part.h"

namespace rankfold {
namespace {

using at::Tensor;

bool IsLowPart(const Tensor& rest) {
  return rest.defined() && rest.scalar_type() == at::kBFloat16;
}

Tensor InGroups(const Tensor& flat) {
  const int64_t groups = Fp8Groups(flat.numel());
  return at::constant_pad_nd(flat, {0, groups * kFp8Group - flat.numel()})
      .view({groups, kFp8Group});
}

}  // namespace

Tensor StoredWeights::Read() const {
  if (IsLowPart(rest)) return TwoPart{values, rest}.Sum();
  return rest.defined() ? rest : Widened(values);
}

void StoredWeights::Write(const Tensor& exact) const {
  // In halves, so that splitting a large table makes no copies of the whole.
  constexpr int64_t kMostAtOnce = 1 << 18;
  if (IsLowPart(rest) && values.is_cpu() && values.numel() > kMostAtOnce &&
      values.size(0) > 1 && exact.sizes() == values.sizes()) {
    for (int half = 0; half < 2; ++half) {
      const auto part = [half](const Tensor& whole) {
        return whole.chunk(2)[half];
      };
      StoredWeights{part(values), part(rest)}.Write(part(exact));
    }
    return;
  }
  values.copy_(exact);
  if (IsLowPart(rest)) {
    rest.copy_(Split(exact).low);
  } else if (rest.defined()) {
    rest.copy_(exact);
  }
}

Tensor StoredWeights::Add(const Tensor& change) const {
  if (!narrow()) {
    values.add_(change);
    return {};
  }
  const Tensor kept = -Read();
  const Tensor seen = -Widened(values);
  if (IsLowPart(rest)) {
    const TwoPart sum = Grow({values, rest}, change.to(at::kBFloat16));
    values.copy_(sum.high);
    rest.copy_(sum.low);
  } else {
    Write(Read() + change);
  }
  kept.add_(Read());
  seen.add_(values);

  const Tensor moving = change != 0;
  const auto along = [&](const Tensor& real) {
    return (change * real).sum().to(at::kDouble);
  };
  const auto count = [](const Tensor& truths) {
    return truths.count_nonzero().to(at::kDouble);
  };
  return at::stack({along(change), along(kept), along(seen), count(moving),
                    count(moving & (kept == 0)), count(moving & (seen == 0))});
}

Tensor StoredWeights::AddProduct(const Tensor& left,
                                 const Tensor& right) const {
  if (narrow()) return Add(left.mm(right));
  values.addmm_(left, right);
  return {};
}

Tensor ReadFp8(const Tensor& codes, const Tensor& ranges) {
  const Tensor stored = InGroups(codes.view(at::kFloat8_e4m3fn).to(at::kFloat));
  const Tensor power = ranges.narrow(1, 1, 1).clamp_min(kFp8LeastPower);
  return (stored.sign() * ranges.narrow(1, 0, 1) *
          (stored.abs() / kFp8Most).pow(power.reciprocal()))
      .flatten()
      .narrow(0, 0, codes.numel());
}

void WriteFp8(const Tensor& exact, const Tensor& codes, const Tensor& ranges) {
  const Tensor groups = InGroups(exact);
  const Tensor sizes = groups.abs();
  const Tensor largest = sizes.amax(1, /*keepdim=*/true)
                             .clamp_min(std::numeric_limits<float>::min());
  const Tensor shares = sizes / largest;
  const Tensor least =
      shares.masked_fill(sizes == 0, 1).amin(1, /*keepdim=*/true);
  const Tensor power =
      (kFp8LogRange / least.log().abs()).clamp(kFp8LeastPower, kFp8MostPower);
  const Tensor stored =
      groups.sign() * (shares.pow(power) * kFp8Most).clamp_min(kFp8Least);
  codes.copy_(stored.flatten()
                  .narrow(0, 0, codes.numel())
                  .to(at::kFloat8_e4m3fn)
                  .view(at::kByte));
  ranges.narrow(1, 0, 1).copy_(largest);
  ranges.narrow(1, 1, 1).copy_(power);
}

}  // namespace rankfold
