#include "core/io/rounding.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <algorithm>

namespace rankfold {
namespace {

using at::Tensor;
using Type = StoredTensor::Type;

// A 4-bit number is stored as itself plus this.
constexpr int kNibbleOffset = 8;

Tensor Packed(const Tensor& codes) {
  const Tensor flat = (codes.flatten() + kNibbleOffset).to(at::kByte);
  const Tensor pairs = at::constant_pad_nd(flat, {0, flat.numel() % 2})
                           .view({(flat.numel() + 1) / 2, 2});
  return pairs.select(1, 0) + pairs.select(1, 1) * 16;
}

Tensor Unpacked(const Tensor& bytes, const Shape& shape) {
  const Tensor nibbles =
      at::stack({bytes.bitwise_and(15), bytes.bitwise_right_shift(4)}, 1);
  return nibbles.flatten()
             .narrow(0, 0, Product(shape))
             .view(shape)
             .to(at::kFloat) -
         kNibbleOffset;
}

// The bytes may be unaligned.
Tensor CopyOf(std::string_view bytes, const Shape& shape, at::ScalarType type) {
  Tensor tensor = at::empty(shape, type);
  std::ranges::copy(bytes, static_cast<char*>(tensor.data_ptr()));
  return tensor;
}

at::ScalarType ScalarTypeOf(Type type) {
  switch (type) {
    case Type::kFloat64:
      return at::kDouble;
    case Type::kFloat16:
      return at::kHalf;
    case Type::kBfloat16:
      return at::kBFloat16;
    case Type::kInt8:
      return at::kChar;
    default:
      return at::kFloat;
  }
}

}  // namespace

Quantised Quantise(const Tensor& tensor, FileEntry::Type type,
                   const Shape& scales) {
  const bool nibbles = type == FileEntry::Type::kInt4;
  const int most = nibbles ? 7 : 127;
  const auto codes_at = [&](const Tensor& scale) {
    return (tensor / scale).round_().clamp_(-most, most);
  };
  Shape axes;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (scales[axis] == 1) axes.push_back(axis);
  }
  Tensor best = at::ones(scales);
  if (tensor.numel() > 0) {
    const Tensor widest = tensor.abs().amax(axes, /*keepdim=*/true) / most;
    Tensor least_error = best * INFINITY;
    // With few levels, it pays to clip the largest weights.
    for (int twentieths = 20; twentieths >= (nibbles ? 8 : 19); --twentieths) {
      const Tensor scale = (widest * twentieths / 20)
                               .clamp_min(1e-30)
                               .to(at::kBFloat16)
                               .to(at::kFloat);
      const Tensor error = (codes_at(scale) - tensor / scale)
                               .square_()
                               .sum(axes, /*keepdim=*/true)
                               .sqrt_() *
                           scale;
      best = at::where(error < least_error, scale, best);
      least_error = least_error.minimum(error);
    }
  }
  const Tensor codes = codes_at(best);
  return {nibbles ? Packed(codes) : codes.to(at::kChar),
          best.to(at::kBFloat16)};
}

Tensor ReadTensor(const StoredTensor& stored) {
  Tensor values =
      stored.type == Type::kInt4
          ? Unpacked(
                CopyOf(stored.bytes, {std::ssize(stored.bytes)}, at::kByte),
                stored.shape)
          : CopyOf(stored.bytes, stored.shape, ScalarTypeOf(stored.type))
                .to(at::kFloat);
  if (stored.type != Type::kInt4 && stored.type != Type::kInt8) return values;
  return values.mul_(CopyOf(stored.scales, stored.scales_shape, at::kBFloat16));
}

}  // namespace rankfold
