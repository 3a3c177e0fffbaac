#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/json_file.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/arrow_objects.h"
#include "core/data/json_objects.h"
#include "core/data/table_reader.h"
#include "simdjson.h"

namespace rankfold {
namespace {

constexpr size_t kMostColumns = 10'000;

// simdjson says only that a text is bad. The other library says where and why.
std::string WhyNotAnObject(std::string_view text) {
  if (IsNestedTooDeeply(text)) return "it is nested too deeply";
  try {
    return Json::parse(text).is_object()
               ? "a number or an escape is out of range"
               : "it is another kind of value";
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    const size_t column = what.find("column ");
    return Printable(
        what.substr(column != std::string_view::npos ? column
                                                     : what.find("] ") + 2),
        200);
  }
}

class JsonTableReader : public TableReader {
 public:
  JsonTableReader(std::string name, std::unique_ptr<JsonObjects> objects,
                  std::vector<std::string> columns = {})
      : name_(std::move(name)),
        objects_(std::move(objects)),
        columns_(std::move(columns)) {}

  // The first rows may be unlabelled, so their keys are not enough.
  absl::Status FindColumns(JsonObjects& preview) {
    constexpr int kPreviewRows = 200;
    absl::flat_hash_set<std::string> seen;
    for (int row = 0; row < kPreviewRows; ++row) {
      const absl::StatusOr<std::string_view> text = preview.Next();
      if (row == 0) RETURN_IF_ERROR(text.status());
      // Next reports any other fault, when it comes to that row.
      if (text.value_or("").empty()) break;
      if (!Parse(*text)) {
        if (row == 0) return NotAnObject(preview, *text);
        continue;
      }
      // Two keys of one row are two columns, however alike.
      const size_t known = columns_.size();
      for (const auto& [key, value] : row_) {
        if (columns_.size() < kMostColumns && !seen.contains(FoldedName(key))) {
          columns_.emplace_back(key);
        }
      }
      for (size_t i = known; i < columns_.size(); ++i) {
        seen.insert(FoldedName(columns_[i]));
      }
    }
    return absl::OkStatus();
  }

  const std::vector<std::string>& columns() const override { return columns_; }

  absl::StatusOr<bool> Next() override {
    ASSIGN_OR_RETURN(const std::string_view text, objects_->Next());
    if (text.empty()) return false;
    if (Parse(text)) return true;
    return NotAnObject(*objects_, text);
  }

  absl::StatusOr<std::string> Field(size_t column) const override {
    const std::optional<simdjson::dom::element> value = Find(column);
    if (!value || value->is_null()) return "";
    if (value->is_array() || value->is_object()) {
      return Fault(absl::StrCat(Quote(columns_[column]),
                                " holds an array or an object; ",
                                "give a single text, label or number"));
    }
    if (value->is_string()) return std::string(value->get_string().value());
    return simdjson::minify(*value);
  }

  absl::StatusOr<std::string> ListField(size_t column) const override {
    const std::optional<simdjson::dom::element> value = Find(column);
    if (value && value->is_array()) return simdjson::minify(*value);
    return Field(column);
  }

  bool Has(size_t column) const override { return Find(column).has_value(); }
  bool IsString(size_t column) const override {
    const auto value = Find(column);
    return value && value->is_string();
  }
  size_t width() const override { return row_.size(); }

  int64_t line() const override { return objects_->number(); }
  std::string Place() const override {
    return PlaceIn(name_, line(), objects_->unit());
  }

 private:
  bool Parse(std::string_view text) {
    folded_.clear();
    return parser_.parse(text.data(), text.size()).get(row_) ==
           simdjson::SUCCESS;
  }

  absl::Status NotAnObject(const JsonObjects& objects,
                           std::string_view text) const {
    return DataError(
        PlaceIn(name_, objects.number(), objects.unit()),
        absl::StrCat(
            "is not a JSON object (", WhyNotAnObject(text),
            "); write one whole object ",
            objects.unit() == "line" ? "on each line" : "for each row"));
  }

  std::optional<simdjson::dom::element> Find(size_t column) const {
    simdjson::dom::element value;
    if (row_.at_key(columns_[column]).get(value) == simdjson::SUCCESS) {
      return value;
    }
    if (folded_.empty()) {
      for (const auto& [key, own] : row_) folded_.emplace(FoldedName(key), own);
    }
    const auto found = folded_.find(FoldedName(columns_[column]));
    if (found == folded_.end()) return std::nullopt;
    return found->second;
  }

  std::string name_;
  std::unique_ptr<JsonObjects> objects_;
  simdjson::dom::parser parser_;
  simdjson::dom::object row_;
  // The row's values by their folded keys, once one has been missed.
  mutable absl::flat_hash_map<std::string, simdjson::dom::element> folded_;
  std::vector<std::string> columns_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TableReader>> OpenJson(const InputFile& file,
                                                      bool has_column_names) {
  if (IsArrowTable(file)) {
    std::vector<std::string> columns;
    ASSIGN_OR_RETURN(auto objects, OpenArrowTable(file, columns));
    if (columns.size() > kMostColumns) {
      return DataError(file.name, "has more than 10,000 columns; drop some");
    }
    return std::make_unique<JsonTableReader>(file.name, std::move(objects),
                                             std::move(columns));
  }
  ASSIGN_OR_RETURN(auto objects, JsonObjects::Open(file, has_column_names));
  if (objects == nullptr) return nullptr;
  ASSIGN_OR_RETURN(const auto preview,
                   JsonObjects::Open(file, has_column_names));
  auto reader =
      std::make_unique<JsonTableReader>(file.name, std::move(objects));
  RETURN_IF_ERROR(reader->FindColumns(*preview));
  return reader;
}

}  // namespace rankfold
