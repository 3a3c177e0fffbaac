#ifndef RANKFOLD_CORE_TASKS_CLICK_PREDICTION_ROC_CURVE_H_
#define RANKFOLD_CORE_TASKS_CLICK_PREDICTION_ROC_CURVE_H_

#include <array>
#include <cstdint>
#include <map>
#include <optional>

namespace rankfold {

// The area under the ROC curve, in bounded memory. It is exact for up to 65,536
// distinct scores. Past that, neighbouring scores count as tied.
class RocCurve {
 public:
  void Add(float score, bool positive);
  // Nothing unless both labels have occurred.
  std::optional<double> Area() const;

 private:
  // By the score's bits, in its order, less the lowest `dropped_`.
  std::map<uint32_t, std::array<double, 2>> counts_;
  int dropped_ = 0;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_CLICK_PREDICTION_ROC_CURVE_H_
