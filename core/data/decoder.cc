#include "core/data/decoder.h"

#include <unicode/unistr.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace rankfold {

bool IsKnownEncoding(const std::string& name) {
  // ucnv_open alone would also take the path of a conversion table.
  UErrorCode error = U_ZERO_ERROR;
  if (ucnv_countAliases(name.c_str(), &error) == 0) return false;
  return icu::LocalUConverterPointer(ucnv_open(name.c_str(), &error))
             .isValid() != 0;
}

absl::StatusOr<Decoder> Decoder::Open(std::string_view start,
                                      const std::string& declared) {
  UErrorCode error = U_ZERO_ERROR;
  const char* marked = ucnv_detectUnicodeSignature(
      start.data(), static_cast<int32_t>(start.size()), nullptr, &error);
  Decoder decoder;
  decoder.has_mark_ = marked != nullptr;
  decoder.encoding_ = marked != nullptr  ? marked
                      : declared.empty() ? "UTF-8"
                                         : declared;
  decoder.converter_.adoptInstead(ucnv_open(decoder.encoding_.c_str(), &error));
  ucnv_setToUCallBack(decoder.converter_.getAlias(), UCNV_TO_U_CALLBACK_STOP,
                      nullptr, nullptr, nullptr, &error);
  if (U_SUCCESS(error) != 0) return decoder;
  return absl::InternalError(absl::StrCat(
      "cannot decode ", Quote(decoder.encoding_), ": ", u_errorName(error)));
}

bool Decoder::Append(std::string_view bytes, std::string& text) {
  const char* source = bytes.data();
  std::array<UChar, 8192> units;
  // The buffer may end between the two units of one character.
  int32_t held = 0;
  UErrorCode error = U_BUFFER_OVERFLOW_ERROR;
  while (error == U_BUFFER_OVERFLOW_ERROR) {
    error = U_ZERO_ERROR;
    UChar* end = units.data() + held;
    ucnv_toUnicode(converter_.getAlias(), &end, units.data() + units.size(),
                   &source, bytes.data() + bytes.size(), nullptr,
                   static_cast<UBool>(bytes.empty()), &error);
    held = error == U_BUFFER_OVERFLOW_ERROR && U16_IS_LEAD(end[-1]) ? 1 : 0;
    const auto whole = static_cast<int32_t>(end - units.data()) - held;
    icu::UnicodeString(/*isTerminated=*/0, units.data(), whole)
        .toUTF8String(text);
    if (held > 0) units[0] = end[-1];
  }
  return U_SUCCESS(error) != 0;
}

}  // namespace rankfold
