#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/json_file.h"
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
    labels_.clear();
    while (absl::ConsumePrefix(&text_, kFastTextLabel)) {
      labels_.emplace_back(text_.substr(0, text_.find_first_of(" \t")));
      text_ = absl::StripLeadingAsciiWhitespace(
          text_.substr(labels_.back().size()));
    }
    return true;
  }

  absl::StatusOr<std::string> Field(size_t column) const override {
    if (column == 1) return std::string(text_);
    if (labels_.size() <= 1) return labels_.empty() ? "" : labels_[0];
    return Fault(
        "has several labels, and a classifier gives one; use the task "
        "multi_label_classification");
  }

  absl::StatusOr<std::string> ListField(size_t column) const override {
    return column == 0 ? Json(labels_).dump() : Field(column);
  }

  int64_t line() const override { return lines_.number(); }
  std::string Place() const override { return PlaceIn(lines_.name(), line()); }

 private:
  LineReader lines_;
  const std::vector<std::string> columns_ = {"label", "text"};
  bool on_first_line_ = true;
  std::vector<std::string> labels_;
  std::string_view text_;
};

}  // namespace

std::unique_ptr<TableReader> OpenFastText(LineReader lines) {
  return std::make_unique<FastTextReader>(std::move(lines));
}

}  // namespace rankfold
