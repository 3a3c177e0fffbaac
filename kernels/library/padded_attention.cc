#include "kernels/library/padded_attention.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/searchsorted.h>

#include <algorithm>
#include <optional>

#include "kernels/autocast.h"

namespace rankfold {

at::Tensor PaddedAttention(const at::Tensor& queries, const at::Tensor& keys,
                           const at::Tensor& values,
                           const AttentionLayout& layout, double dropout) {
  const at::Tensor& offsets = layout.offsets;
  const int64_t rows = offsets.size(0) - 1;
  const int64_t tokens = keys.size(0);
  const int64_t length =
      layout.longest > 0 ? std::min(layout.longest, tokens) : tokens;
  const int64_t slots = rows * length;
  const int64_t heads = layout.heads;
  const int64_t width = queries.size(1) / heads;

  const at::Tensor token = at::arange(tokens, offsets.options());
  const at::Tensor row = at::searchsorted(offsets.slice(0, 1), token,
                                          /*out_int32=*/false, /*right=*/true);
  // The tokens of no row share one more slot, which is never read.
  const at::Tensor slot =
      (row * length + token - offsets.index_select(0, row)).clamp_max(slots);
  // As (rows, heads, length, width). Not every fused kernel shares heads.
  const auto padded = [&](const at::Tensor& wide) {
    const at::Tensor x = AsOperand(wide);
    const int64_t own = x.size(1) / width;
    const at::Tensor all = x.new_zeros({slots + 1, x.size(1)})
                               .index_copy_(0, slot, x)
                               .narrow(0, 0, slots);
    return all.view({rows, length, own, 1, width})
        .expand({rows, length, own, heads / own, width})
        .flatten(2, 3)
        .transpose(1, 2);
  };
  // A causal token comes before its row's padding anyway. An empty row sees one
  // slot of zeros, because a softmax of nothing is NaN.
  std::optional<at::Tensor> visible;
  if (!layout.causal) {
    visible = token.narrow(0, 0, length) <
              offsets.diff().clamp_min(1).view({rows, 1, 1, 1});
  }
  if (layout.reach > 0) {
    const at::Tensor places = token.narrow(0, 0, length);
    const at::Tensor distance = (places - places.unsqueeze(1)).abs();
    // Padding that is out of its row's reach sees itself.
    visible = (*visible & (distance <= layout.reach)) | (distance == 0);
  }
  at::Tensor context =
      at::scaled_dot_product_attention(
          layout.first_only
              ? AsOperand(queries).reshape({rows, heads, 1, width})
              : padded(queries),
          padded(keys), padded(values), visible, dropout, layout.causal)
          .transpose(1, 2)
          .reshape({-1, heads * width});
  if (layout.first_only) return context;
  return context.index_select(0, slot.clamp_max(slots - 1)) *
         (row < rows).unsqueeze(1);
}

}  // namespace rankfold
