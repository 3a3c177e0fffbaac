#include "server/arrow/cells.h"

#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/type_traits.h>
#include <arrow/util/float16.h>
#include <arrow/visit_array_inline.h>
#include <simdjson.h>

#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace rankfold {
namespace {

// An offset such as "+01:00", or a name such as "Europe/Paris".
absl::TimeZone ZoneOf(const std::string& name) {
  absl::TimeZone zone = absl::UTCTimeZone();
  absl::Time shifted;
  if (absl::ParseTime("%Ez", name, &shifted, nullptr)) {
    return absl::FixedTimeZone(static_cast<int>(-absl::ToUnixSeconds(shifted)));
  }
  if (!name.starts_with('/') && !absl::StrContains(name, "..")) {
    absl::LoadTimeZone(name, &zone);
  }
  return zone;
}

// As Python prints it, so that it is the same category by every route.
std::string FormatTime(int64_t count, arrow::TimeUnit::type unit,
                       const char* format, const std::string& zone = "") {
  constexpr std::array kUnits = {absl::Seconds(1), absl::Milliseconds(1),
                                 absl::Microseconds(1), absl::Nanoseconds(1)};
  const absl::Time time = absl::UnixEpoch() + count * kUnits.at(unit);
  const int64_t nanos = absl::ToInt64Nanoseconds(
      time - absl::FromUnixSeconds(absl::ToUnixSeconds(time)));
  const char* seconds = nanos == 0 ? "%S" : nanos % 1000 == 0 ? "%E6S" : "%E9S";
  return zone.empty() ? absl::FormatTime(absl::StrCat(format, seconds), time,
                                         absl::UTCTimeZone())
                      : absl::FormatTime(absl::StrCat(format, seconds, "%Ez"),
                                         time, ZoneOf(zone));
}

// A visitor for arrow::VisitArrayInline.
class CellWriter {
 public:
  CellWriter(int64_t index, std::string& json) : index_(index), json_(json) {}

  template <typename Array>
  arrow::Status Visit(const Array& array) {
    using Type = Array::TypeClass;
    if constexpr (arrow::is_integer_type<Type>::value) {
      absl::StrAppend(&json_, +array.Value(index_));
    } else if constexpr (arrow::is_floating_type<Type>::value) {
      WriteReal(array.Value(index_));
    } else if constexpr (arrow::is_decimal_type<Type>::value) {
      AppendText(array.FormatValue(index_), json_);
    } else if constexpr (requires { array.value_slice(index_); }) {
      WriteList(*array.value_slice(index_));
    } else if constexpr (requires {
                           {
                             array.GetView(index_)
                           } -> std::same_as<std::string_view>;
                         }) {
      AppendText(array.GetView(index_), json_);
    } else {
      ARROW_ASSIGN_OR_RAISE(const auto scalar, array.GetScalar(index_));
      AppendText(scalar->ToString(), json_);
    }
    return arrow::Status::OK();
  }

  arrow::Status Visit(const arrow::BooleanArray& array) {
    json_ += array.Value(index_) ? "true" : "false";
    return arrow::Status::OK();
  }

  arrow::Status Visit(const arrow::HalfFloatArray& array) {
    WriteReal(arrow::util::Float16::FromBits(array.Value(index_)).ToFloat());
    return arrow::Status::OK();
  }

  arrow::Status Visit(const arrow::TimestampArray& array) {
    const auto& type = static_cast<const arrow::TimestampType&>(*array.type());
    AppendText(FormatTime(array.Value(index_), type.unit(),
                          "%E4Y-%m-%d %H:%M:", type.timezone()),
               json_);
    return arrow::Status::OK();
  }

  arrow::Status Visit(const arrow::Time32Array& array) {
    return WriteTime(array);
  }
  arrow::Status Visit(const arrow::Time64Array& array) {
    return WriteTime(array);
  }

  arrow::Status Visit(const arrow::DictionaryArray& array) {
    AppendCell(*array.dictionary(), array.GetValueIndex(index_), json_);
    return arrow::Status::OK();
  }

  arrow::Status Visit(const arrow::StructArray& array) {
    json_ += '{';
    for (int i = 0; i < array.num_fields(); ++i) {
      if (i > 0) json_ += ',';
      AppendText(array.type()->field(i)->name(), json_);
      json_ += ':';
      AppendCell(*array.field(i), index_, json_);
    }
    json_ += '}';
    return arrow::Status::OK();
  }

  arrow::Status Visit(const arrow::ExtensionArray& array) {
    if (array.extension_type()->extension_name() != "arrow.uuid") {
      AppendCell(*array.storage(), index_, json_);
      return arrow::Status::OK();
    }
    std::string text = absl::BytesToHexString(
        static_cast<const arrow::FixedSizeBinaryArray&>(*array.storage())
            .GetView(index_));
    for (const int place : {20, 16, 12, 8}) text.insert(place, "-");
    AppendText(text, json_);
    return arrow::Status::OK();
  }

 private:
  template <typename Real>
  void WriteReal(Real value) {
    if (std::isnan(value)) {
      json_ += "null";
    } else if (std::isinf(value)) {
      AppendText(value > 0 ? "inf" : "-inf", json_);
    } else {
      std::array<char, 32> digits{};
      const std::string_view text(
          digits.data(),
          std::to_chars(digits.data(), digits.data() + digits.size(), value)
              .ptr);
      // Without a point, a large one would be an integer out of range.
      absl::StrAppend(
          &json_, text,
          text.find_first_of(".e") == std::string_view::npos ? ".0" : "");
    }
  }

  template <typename Array>
  arrow::Status WriteTime(const Array& array) {
    const auto& type = static_cast<const arrow::TimeType&>(*array.type());
    AppendText(FormatTime(array.Value(index_), type.unit(), "%H:%M:"), json_);
    return arrow::Status::OK();
  }

  void WriteList(const arrow::Array& items) {
    json_ += '[';
    for (int64_t i = 0; i < items.length(); ++i) {
      if (i > 0) json_ += ',';
      AppendCell(items, i, json_);
    }
    json_ += ']';
  }

  int64_t index_;
  std::string& json_;
};

}  // namespace

void AppendText(std::string_view text, std::string& json) {
  json += simdjson::validate_utf8(text) ? nlohmann::json(text).dump() : "{}";
}

void AppendCell(const arrow::Array& array, int64_t index, std::string& json) {
  CellWriter writer(index, json);
  if (array.IsNull(index)) {
    json += "null";
  } else if (!arrow::VisitArrayInline(array, &writer).ok()) {
    json += "{}";
  }
}

}  // namespace rankfold
