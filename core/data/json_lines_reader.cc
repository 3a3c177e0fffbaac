#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/table_reader.h"
#include "simdjson.h"

namespace rankfold {
namespace {

class JsonLinesReader : public TableReader {
 public:
  explicit JsonLinesReader(LineReader lines) : lines_(std::move(lines)) {}

  absl::Status Start() {
    RETURN_IF_ERROR(Parse());
    for (const auto& [key, value] : row_) columns_.emplace_back(key);
    return absl::OkStatus();
  }

  const std::vector<std::string>& columns() const override { return columns_; }

  absl::StatusOr<bool> Next() override {
    if (std::exchange(row_pending_, false)) return true;
    do {
      ASSIGN_OR_RETURN(const bool more, lines_.Next());
      if (!more) return false;
    } while (absl::StripAsciiWhitespace(lines_.line()).empty());
    RETURN_IF_ERROR(Parse());
    return true;
  }

  absl::StatusOr<std::string> Field(size_t column) const override {
    const std::string& key = columns_[column];
    simdjson::dom::element value;
    if (row_.at_key(key).get(value) != simdjson::SUCCESS) {
      return Fault(absl::StrCat("has no key ", Quote(key),
                                "; add it, as null if there is no value"));
    }
    if (value.is_array() || value.is_object()) {
      return Fault(absl::StrCat(Quote(key), " holds an array or an object; ",
                                "give a single string or number"));
    }
    if (value.is_null()) return "";
    if (value.is_string()) return std::string(value.get_string().value());
    return simdjson::minify(value);
  }

  absl::Status Fault(std::string_view problem) const override {
    return lines_.Fault(problem);
  }

 private:
  absl::Status Parse() {
    const std::string_view line = lines_.line();
    const auto error = parser_.parse(line.data(), line.size()).get(row_);
    if (error == simdjson::SUCCESS) return absl::OkStatus();
    return Fault(absl::StrCat("is not a JSON object (",
                              simdjson::error_message(error),
                              "); write one whole object on each line"));
  }

  LineReader lines_;
  simdjson::dom::parser parser_;
  simdjson::dom::object row_;
  // The first row was parsed for its keys.
  bool row_pending_ = true;
  std::vector<std::string> columns_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TableReader>> OpenJsonLines(LineReader lines) {
  auto reader = std::make_unique<JsonLinesReader>(std::move(lines));
  RETURN_IF_ERROR(reader->Start());
  return reader;
}

}  // namespace rankfold
