#include <utility>

#include "absl/container/flat_hash_set.h"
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
  explicit JsonLinesReader(LineReader lines) : TableReader(std::move(lines)) {}

  // The first rows may be unlabelled, so their keys are not enough.
  absl::Status Start(LineReader& preview) {
    constexpr int kPreviewRows = 200;
    absl::flat_hash_set<std::string> seen;
    for (int row = 0; row < kPreviewRows; ++row) {
      const std::string_view text = preview.line();
      // Next reports any fault, when it comes to that line.
      if (parser_.parse(text.data(), text.size()).get(row_) ==
          simdjson::SUCCESS) {
        for (const auto& [key, value] : row_) {
          if (seen.emplace(key).second) columns_.emplace_back(key);
        }
      }
      if (!preview.Next().value_or(false)) break;
    }
    return Parse();
  }

  const std::vector<std::string>& columns() const override { return columns_; }

  absl::StatusOr<bool> Next() override {
    if (std::exchange(row_pending_, false)) return true;
    do {
      ASSIGN_OR_RETURN(const bool more, lines().Next());
      if (!more) return false;
    } while (absl::StripAsciiWhitespace(lines().line()).empty());
    RETURN_IF_ERROR(Parse());
    return true;
  }

  absl::StatusOr<std::string> Field(size_t column) const override {
    const std::string& key = columns_[column];
    simdjson::dom::element value;
    if (row_.at_key(key).get(value) != simdjson::SUCCESS) return "";
    if (value.is_array() || value.is_object()) {
      return Fault(absl::StrCat(Quote(key), " holds an array or an object; ",
                                "give a single string or number"));
    }
    if (value.is_null()) return "";
    if (value.is_string()) return std::string(value.get_string().value());
    return simdjson::minify(value);
  }

  int64_t line() const override { return lines().number(); }

 private:
  absl::Status Parse() {
    const std::string_view line = lines().line();
    const auto error = parser_.parse(line.data(), line.size()).get(row_);
    if (error == simdjson::SUCCESS) return absl::OkStatus();
    return Fault(absl::StrCat("is not a JSON object (",
                              simdjson::error_message(error),
                              "); write one whole object on each line"));
  }

  simdjson::dom::parser parser_;
  simdjson::dom::object row_;
  // Start has parsed the first row.
  bool row_pending_ = true;
  std::vector<std::string> columns_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TableReader>> OpenJsonLines(LineReader lines,
                                                           LineReader preview) {
  auto reader = std::make_unique<JsonLinesReader>(std::move(lines));
  RETURN_IF_ERROR(reader->Start(preview));
  return reader;
}

}  // namespace rankfold
