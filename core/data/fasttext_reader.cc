#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/status.h"
#include "core/data/table_reader.h"

namespace rankfold {
namespace {

// Lines such as "__label__spam Buy now".
class FastTextReader : public TableReader {
 public:
  explicit FastTextReader(LineReader lines) : lines_(std::move(lines)) {}

  const std::vector<std::string>& columns() const override { return columns_; }

  absl::StatusOr<bool> Next() override {
    do {
      if (std::exchange(on_first_line_, false)) continue;
      ASSIGN_OR_RETURN(const bool more, lines_.Next());
      if (!more) return false;
    } while (absl::StripAsciiWhitespace(lines_.line()).empty());
    text_ = absl::StripLeadingAsciiWhitespace(lines_.line());
    label_ = {};
    if (!absl::ConsumePrefix(&text_, kFastTextLabel)) return true;
    label_ = text_.substr(0, text_.find_first_of(" \t"));
    text_ = absl::StripLeadingAsciiWhitespace(text_.substr(label_.size()));
    if (!text_.starts_with(kFastTextLabel)) return true;
    return Fault(
        "has several labels, and a classifier gives one; keep one label in "
        "each row");
  }

  absl::StatusOr<std::string> Field(size_t column) const override {
    return std::string(column == 0 ? label_ : text_);
  }

  int64_t line() const override { return lines_.number(); }
  std::string Place() const override { return PlaceIn(lines_.name(), line()); }

 private:
  LineReader lines_;
  const std::vector<std::string> columns_ = {"label", "text"};
  bool on_first_line_ = true;
  std::string_view label_, text_;
};

}  // namespace

std::unique_ptr<TableReader> OpenFastText(LineReader lines) {
  return std::make_unique<FastTextReader>(std::move(lines));
}

}  // namespace rankfold
