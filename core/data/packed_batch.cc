#include "core/data/packed_batch.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace rankfold {
namespace {

int64_t NoTarget(const PackedBatch::Ints&) { return kNoLabel; }

float NoTarget(const PackedBatch::Reals&) {
  return std::numeric_limits<float>::quiet_NaN();
}

}  // namespace

bool PackedBatch::HasTargets() const {
  return std::ranges::any_of(fields_, [](const auto& entry) {
    return entry.second.target &&
           std::visit([](const auto& values) { return !values.empty(); },
                      entry.second.values);
  });
}

void PackedBatch::IgnoreTargets() {
  for (auto& [name, field] : fields_) {
    if (!field.target) continue;
    std::visit(
        [](auto& values) { std::ranges::fill(values, NoTarget(values)); },
        field.values);
  }
}

void PackedBatch::PadTo(int64_t rows, int64_t tokens) {
  offsets_.resize(rows + 1, offsets_.back());
  for (auto& [name, field] : fields_) {
    const int64_t size =
        field.extent.per_row * rows +
        static_cast<int64_t>(
            std::ceil(field.extent.per_token * static_cast<double>(tokens)));
    std::visit(
        [&](auto& values) {
          values.resize(size, field.target ? NoTarget(values) : 0);
        },
        field.values);
  }
}

}  // namespace rankfold
