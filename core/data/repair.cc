#include "core/data/repair.h"

#include <utf8proc.h>

#include <array>

#include "absl/strings/str_cat.h"

namespace rankfold {
namespace {

// Windows-1252 from 0x80 to 0x9F, with 0 where it has nothing. The rest is
// Latin-1.
constexpr std::array<int32_t, 32> kWindows = {
    0x20AC, 0,      0x201A, 0x0192, 0x201E, 0x2026, 0x2020, 0x2021,
    0x02C6, 0x2030, 0x0160, 0x2039, 0x0152, 0,      0x017D, 0,
    0,      0x2018, 0x2019, 0x201C, 0x201D, 0x2022, 0x2013, 0x2014,
    0x02DC, 0x2122, 0x0161, 0x203A, 0x0153, 0,      0x017E, 0x0178};

int32_t FromWindows(uint8_t byte) {
  return byte < 0xA0 ? kWindows[byte - 0x80] : byte;
}

// The bytes of the first character, or a negative number if it is not UTF-8.
int64_t ValidLength(std::string_view text) {
  int32_t code = 0;
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                          static_cast<utf8proc_ssize_t>(text.size()), &code);
}

}  // namespace

void Repair::Survey(std::string_view bytes) {
  unfinished_ += bytes;
  std::string_view rest = unfinished_;
  // A character may go on in the next part, unless this is the end.
  while (rest.size() > (bytes.empty() ? 0 : 3)) {
    const int64_t length = ValidLength(rest);
    const auto first = static_cast<uint8_t>(rest.front());
    run_ = length < 0 ? run_ + 1 : length == 1 ? 0 : run_;
    multibyte_ += length > 1 ? 1 : 0;
    if (length < 0) {
      ++invalid_;
      plausible_ += first < 0xFE && FromWindows(first) != 0 ? 1 : 0;
      in_runs_ += run_ > 2 ? 1 : 0;
    }
    rest.remove_prefix(length < 0 ? 1 : length);
  }
  unfinished_ = std::string(rest);
}

bool Repair::AreStray() const {
  return plausible_ == 0 || (invalid_ <= 3 && multibyte_ > 0);
}

std::string Repair::Apply(std::string_view line) const {
  std::string text;
  while (!line.empty()) {
    const int64_t length = ValidLength(line);
    if (length > 0) {
      text += line.substr(0, length);
    } else if (const int32_t code = FromWindows(line.front());
               code != 0 && !AreStray()) {
      std::array<uint8_t, 4> bytes;
      text.append(bytes.begin(),
                  bytes.begin() + utf8proc_encode_char(code, bytes.data()));
    }
    line.remove_prefix(length < 0 ? 1 : length);
  }
  return text;
}

std::string Repair::Describe() const {
  return absl::StrCat("the file's ", invalid_, " such bytes were ",
                      AreStray() ? "left out" : "read as Windows-1252",
                      ". If that is wrong, save the file as UTF-8.");
}

}  // namespace rankfold
