#ifndef RANKFOLD_CORE_SCHEMA_COVARIANCES_H_
#define RANKFOLD_CORE_SCHEMA_COVARIANCES_H_

#include <cstdint>

#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// What the calibration of a decomposition holds. The calibration and the memory
// estimate both ask here.

// Of a wider vector, only the variances are measured.
inline constexpr int64_t kWidestCovariance = 4096;

// Layers that need more than this together take further passes over the rows.
inline constexpr int64_t kMostCovarianceEntries = int64_t{64} << 20;

// Those of the layer's inputs and of its outputs' gradients.
inline int64_t CovarianceEntries(const v1::LayerPlan& layer) {
  if (layer.format() == v1::LayerPlan::FORMAT_DENSE) return 0;
  const auto entries = [](int64_t width) {
    return width > kWidestCovariance ? width : width * width;
  };
  return (layer.embedding() ? layer.rows() : entries(layer.rows())) +
         entries(layer.columns());
}

}  // namespace rankfold

#endif  // RANKFOLD_CORE_SCHEMA_COVARIANCES_H_
