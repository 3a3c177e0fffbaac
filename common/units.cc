#include "common/units.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"

namespace rankfold {

bool ParseBytes(std::string_view text, int64_t& value) {
  // Kubernetes leaves the B out.
  const bool bytes = absl::ConsumeSuffix(&text, "B");
  const bool binary = absl::ConsumeSuffix(&text, "i");
  // For Kubernetes, m is a thousandth.
  if (text.empty() || (!bytes && text.back() == 'm')) return false;
  const size_t power =
      std::string_view("KMGT").find(absl::ascii_toupper(text.back()));
  double count = 0;
  if (power == std::string_view::npos ||
      !absl::SimpleAtod(text.substr(0, text.size() - 1), &count) ||
      !(std::abs(count) < 1e6)) {
    return false;
  }
  value = std::llround(count * std::pow(binary ? 1024 : 1000, power + 1));
  return true;
}

bool ParseSeconds(std::string_view text, double& seconds) {
  if (absl::Duration duration; absl::ParseDuration(text, &duration)) {
    seconds = absl::ToDoubleSeconds(duration);
  } else {
    const bool days = absl::ConsumeSuffix(&text, "d");
    if (!absl::SimpleAtod(text, &seconds)) return false;
    if (days) seconds *= 86400;
  }
  return std::isfinite(seconds);
}

}  // namespace rankfold
