#include "core/data/json_objects.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/json_file.h"
#include "common/status.h"
#include "simdjson.h"

namespace rankfold {
namespace {

namespace dom = simdjson::dom;

// A table that is one object must be held whole.
constexpr size_t kMaxDocumentBytes = 32 << 20;

class ObjectsOnLines : public JsonObjects {
 public:
  explicit ObjectsOnLines(LineReader lines) : lines_(std::move(lines)) {}

  absl::StatusOr<std::string_view> Next() override {
    do {
      ASSIGN_OR_RETURN(const bool more, lines_.Next());
      if (!more) return std::string_view();
    } while (absl::StripAsciiWhitespace(lines_.line()).empty());
    return lines_.line();
  }

  int64_t number() const override { return lines_.number(); }
  std::string_view unit() const override { return "line"; }

 private:
  LineReader lines_;
};

// Objects in an array, or one after another, wherever their lines end.
class ObjectsInStream : public JsonObjects {
 public:
  ObjectsInStream(LineReader text, size_t most_bytes)
      : text_(std::move(text)), most_bytes_(most_bytes) {}

  absl::StatusOr<std::string_view> Next() override {
    ++number_;
    object_.clear();
    JsonNesting nesting;
    while (object_.size() <= most_bytes_) {
      if (rest_.empty()) {
        ASSIGN_OR_RETURN(rest_, text_.NextPart());
      }
      if (rest_.empty() && object_.empty() && !in_array_) return object_;
      if (rest_.empty()) {
        return Fault("the file is cut short; write or copy it again");
      }
      const char c = rest_.front();
      rest_.remove_prefix(1);
      if (object_.empty() && c != '{') {
        RETURN_IF_ERROR(Pass(c));
        continue;
      }
      object_ += c;
      if (nesting.Add(c) == 0) return object_;
    }
    return Fault(absl::StrCat("is longer than ",
                              FormatBytes(static_cast<int64_t>(most_bytes_)),
                              "; write an object for each row, as pandas does "
                              "with orient=\"records\""));
  }

  int64_t number() const override { return number_; }

 private:
  absl::Status Fault(std::string_view problem) const {
    return DataError(PlaceIn(text_.name(), number_, unit()), problem);
  }

  // What may stand between objects.
  absl::Status Pass(char c) {
    if (c == (in_array_ ? ']' : '[')) {
      in_array_ = !in_array_;
    } else if (c != ',' && !absl::ascii_isspace(c)) {
      return Fault(R"(is not an object; write each row like {"text": ...})");
    }
    return absl::OkStatus();
  }

  LineReader text_;
  size_t most_bytes_;
  std::string_view rest_;
  std::string object_;
  bool in_array_ = false;
  int64_t number_ = 0;
};

class ObjectsInMemory : public JsonObjects {
 public:
  explicit ObjectsInMemory(std::vector<std::string> rows)
      : rows_(std::move(rows)) {}

  absl::StatusOr<std::string_view> Next() override {
    return number_ < std::ssize(rows_) ? rows_[number_++] : std::string_view();
  }

  int64_t number() const override { return number_; }

 private:
  std::vector<std::string> rows_;
  int64_t number_ = 0;
};

// Makes rows of an object that holds a whole table.
class Unfolder {
 public:
  // Nothing if it is not a table, or if its rows would be far larger than it.
  std::optional<std::vector<std::string>> Rows(dom::object table) && {
    dom::array list;
    const bool listed = table["data"].get(list) == simdjson::SUCCESS ||
                        (table.size() == 1 &&
                         table.begin().value().get(list) == simdjson::SUCCESS);
    const bool made = listed && !list.at(0).is_string() ? FromList(table, list)
                                                        : FromParts(table);
    if (!made || rows_.empty() || bytes_ > 4 * kMaxDocumentBytes) {
      return std::nullopt;
    }
    return std::move(rows_);
  }

 private:
  void Add(size_t row, std::string_view key, dom::element value) {
    if (bytes_ > 4 * kMaxDocumentBytes) return;
    if (row == rows_.size()) rows_.emplace_back("{}");
    const std::string entry =
        absl::StrCat(rows_[row].size() > 2 ? "," : "", Json(key).dump(), ":",
                     simdjson::minify(value));
    rows_[row].insert(rows_[row].size() - 1, entry);
    bytes_ += entry.size() + sizeof(std::string);
  }

  // {"data": [{...}]}, or pandas' orient="split".
  bool FromList(dom::object table, dom::array list) {
    dom::array names;
    const bool named = table["columns"].get(names) == simdjson::SUCCESS;
    for (const dom::element item : list) {
      if (item.is_object()) {
        rows_.push_back(simdjson::minify(item));
        continue;
      }
      dom::array cells;
      if (!named || item.get(cells) != simdjson::SUCCESS ||
          cells.size() != names.size()) {
        return false;
      }
      const size_t row = rows_.size();
      auto name = names.begin();
      for (const dom::element cell : cells) {
        Add(row,
            (*name).is_string() ? std::string((*name).get_string().value())
                                : simdjson::minify(*name),
            cell);
        ++name;
      }
    }
    return true;
  }

  // Each key is a column, as pandas has it by default, or the number of a row.
  bool FromParts(dom::object table) {
    absl::flat_hash_map<std::string_view, size_t> places;
    for (const auto& [key, part] : table) {
      dom::array list;
      dom::object cells;
      if (part.get(list) == simdjson::SUCCESS) {
        size_t row = 0;
        for (const dom::element cell : list) Add(row++, key, cell);
      } else if (part.get(cells) != simdjson::SUCCESS) {
        return false;
      } else if (std::ranges::all_of(key, absl::ascii_isdigit)) {
        rows_.push_back(simdjson::minify(part));
      } else {
        for (const auto& [index, cell] : cells) {
          Add(places.try_emplace(index, rows_.size()).first->second, key, cell);
        }
      }
    }
    return true;
  }

  std::vector<std::string> rows_;
  size_t bytes_ = 0;
};

// Null unless the file is one object that holds a table.
absl::StatusOr<std::unique_ptr<JsonObjects>> OpenDocument(
    const InputFile& file) {
  ASSIGN_OR_RETURN(LineReader text, LineReader::Open(file));
  ObjectsInStream objects(std::move(text), kMaxDocumentBytes);
  ASSIGN_OR_RETURN(const std::string_view first, objects.Next());
  dom::parser parser;
  dom::object table;
  if (parser.parse(first.data(), first.size()).get(table) !=
          simdjson::SUCCESS ||
      !objects.Next().value_or("more").empty()) {
    return nullptr;
  }
  std::optional<std::vector<std::string>> rows = Unfolder().Rows(table);
  if (!rows) return nullptr;
  return std::make_unique<ObjectsInMemory>(*std::move(rows));
}

}  // namespace

absl::StatusOr<std::unique_ptr<JsonObjects>> JsonObjects::Open(
    const InputFile& file, bool has_column_names) {
  ASSIGN_OR_RETURN(LineReader preview, LineReader::Open(file));
  ASSIGN_OR_RETURN(std::string_view start, preview.NextPart());
  start = absl::StripAsciiWhitespace(start);
  const std::string_view line =
      absl::StripAsciiWhitespace(start.substr(0, start.find_first_of("\r\n")));
  const bool array =
      start.starts_with('[') &&
      absl::StripLeadingAsciiWhitespace(start.substr(1)).starts_with('{');
  // Read as a table, such a file would have one column of raw JSON.
  const bool named =
      absl::EndsWithIgnoreCase(absl::StripSuffix(file.name, ".gz"), ".jsonl");
  const bool object =
      start.starts_with('{') && (!has_column_names || line.ends_with('}'));
  if (start.empty() || !(array || named || object)) return nullptr;
  const bool indented = line == "{";
  if (object && (indented || (line == start && !named))) {
    auto document = OpenDocument(file);
    if (!document.ok() || *document != nullptr) return document;
  }
  ASSIGN_OR_RETURN(LineReader text, LineReader::Open(file));
  if (array || indented) {
    return std::make_unique<ObjectsInStream>(std::move(text), kMaxRowBytes);
  }
  return std::make_unique<ObjectsOnLines>(std::move(text));
}

}  // namespace rankfold
