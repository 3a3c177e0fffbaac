#ifndef RANKFOLD_TESTS_SUPPORT_TENSORS_H_
#define RANKFOLD_TESTS_SUPPORT_TENSORS_H_

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <vector>

#include "gtest/gtest.h"

namespace rankfold {

using at::Tensor;

// Where the tensors below are made. The backend of a real GPU changes it.
inline at::Device test_device = at::kCPU;

class Random {
 public:
  Tensor Normal(at::IntArrayRef shape, double deviation = 1) {
    return at::empty(shape).normal_(0, deviation, generator_).to(test_device);
  }
  Tensor Below(int64_t limit, int64_t count) {
    return at::empty({count}, at::kLong)
        .random_(0, limit, generator_)
        .to(test_device);
  }

 private:
  at::Generator generator_ = at::detail::createCPUGenerator(7);
};

inline Tensor Longs(const std::vector<int64_t>& values) {
  return at::tensor(values).to(test_device);
}

// Within `tolerance` times the largest expected entry, plus `floor`. NaN fails.
inline testing::AssertionResult Close(const Tensor& actual,
                                      const Tensor& expected, double tolerance,
                                      double floor = 0) {
  if (actual.sizes() != expected.sizes()) {
    return testing::AssertionFailure()
           << c10::str(actual.sizes(), " is not ", expected.sizes());
  }
  if (actual.numel() == 0) return testing::AssertionSuccess();
  const auto error = (actual - expected).abs().max().item<double>();
  const auto scale = expected.abs().max().item<double>();
  if (error <= tolerance * scale + floor) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "off by " << error << " among values up to " << scale;
}

}  // namespace rankfold

#endif  // RANKFOLD_TESTS_SUPPORT_TENSORS_H_
