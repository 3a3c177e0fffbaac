#ifndef RANKFOLD_CORE_METHODS_HOST_STATE_H_
#define RANKFOLD_CORE_METHODS_HOST_STATE_H_

#include <cstdint>
#include <map>
#include <string>
#include <type_traits>
#include <utility>

namespace rankfold {

// Saves or restores a schedule's numbers that are not in tensors, so that one
// list of them serves both directions.
class HostState {
 public:
  using Numbers = std::map<std::string, double>;

  // For saving.
  HostState() = default;
  explicit HostState(Numbers saved)
      : numbers_(std::move(saved)), restoring_(true) {}

  // Whole numbers must be under 2^53. Throws if `name` was not saved.
  template <typename Number>
  void Serialize(const std::string& name, Number& number) {
    if (!restoring_) {
      numbers_[prefix_ + name] = static_cast<double>(number);
    } else if constexpr (std::is_floating_point_v<Number>) {
      number = numbers_.at(prefix_ + name);
    } else {
      number = static_cast<Number>(
          static_cast<int64_t>(numbers_.at(prefix_ + name)));
    }
  }

  // Keeps the names of several schedules apart.
  void set_prefix(std::string prefix) { prefix_ = std::move(prefix); }

  bool restoring() const { return restoring_; }
  const Numbers& numbers() const { return numbers_; }

 private:
  Numbers numbers_;
  std::string prefix_;
  bool restoring_ = false;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_HOST_STATE_H_
