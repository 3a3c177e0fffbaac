#include "client/spec_text.h"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <cstdint>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "simdjson.h"

namespace rankfold {
namespace {

// JSON may write a character as two \u escapes, and YAML only as one \U.
std::string JoinSurrogates(std::string_view json) {
  std::string yaml;
  while (!json.empty()) {
    uint32_t high = 0;
    uint32_t low = 0;
    if (json.starts_with("\\u") &&
        absl::SimpleHexAtoi(json.substr(2, 4), &high) && high >> 10 == 0x36 &&
        absl::SimpleHexAtoi(json.substr(8, 4), &low)) {
      absl::StrAppendFormat(&yaml, "\\U%08X",
                            0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF)));
      json.remove_prefix(12);
    } else {
      const size_t length = json.front() == '\\' ? 2 : 1;
      yaml += json.substr(0, length);
      json.remove_prefix(length);
    }
  }
  return yaml;
}

}  // namespace

absl::StatusOr<std::string> DecodeSpec(std::string_view bytes) {
  const auto size = static_cast<int32_t>(bytes.size());
  UErrorCode error = U_ZERO_ERROR;
  int32_t mark = 0;
  const char* marked = ucnv_detectUnicodeSignature(
      bytes.data(), static_cast<int32_t>(bytes.size()), &mark, &error);
  const char* encoding = marked != nullptr ? marked : "UTF-8";
  const icu::LocalUConverterPointer converter(ucnv_open(encoding, &error));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr,
                      nullptr, nullptr, &error);
  // After an error, this has the text up to the invalid bytes.
  std::u16string units(2 * bytes.size() + 1, u'\0');
  const int32_t length = ucnv_toUChars(
      converter.getAlias(), units.data(), static_cast<int32_t>(units.size()),
      bytes.data() + mark, size - mark, &error);
  std::string text;
  icu::UnicodeString(units.data(), length).toUTF8String(text);
  // A NUL would make yaml-cpp guess at UTF-16.
  const std::string_view sound =
      std::string_view(text).substr(0, text.find('\0'));
  if (U_FAILURE(error) != 0 || sound.size() < text.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("line ", std::ranges::count(sound, '\n') + 1, ": is not ",
                     encoding, " text; save the file as UTF-8"));
  }
  // In valid JSON, every high surrogate has its low one.
  simdjson::dom::parser parser;
  return parser.parse(text).error() == simdjson::SUCCESS ? JoinSurrogates(text)
                                                         : text;
}

}  // namespace rankfold
