#include "server/arrow/rows.h"

#include <arrow/type.h>
#include <arrow/util/key_value_metadata.h>
#include <arrow/util/uri.h>

#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/arrow/cells.h"

namespace rankfold {
namespace {

using nlohmann::json;

struct Column {
  int index;
  // In quotes, and with its colon.
  std::string key;
  // Its numbers are then written as strings, which are never quantities.
  bool categorical;
  // Null unless it is a Hugging Face ClassLabel.
  json class_names;
};

// What pandas or Hugging Face has noted in the file, at a JSON pointer.
json Noted(const arrow::Schema& schema, const char* key, const char* pointer) {
  const json notes = json::parse(
      schema.metadata() ? schema.metadata()->Get(key).ValueOr("") : "", nullptr,
      /*allow_exceptions=*/false);
  const json::json_pointer place(pointer);
  return notes.contains(place) ? notes[place] : json();
}

// Parquet gives categories that are numbers back as plain numbers.
std::set<json> CategoriesOf(const arrow::Schema& schema) {
  std::set<json> categories;
  for (json& column : Noted(schema, "pandas", "/columns")) {
    if (column["pandas_type"] == "categorical") {
      categories.insert(column["field_name"]);
    }
  }
  return categories;
}

// Those of a ClassLabel, or of a list of them.
json ClassNamesOf(json feature) {
  if (feature.is_array() && feature.size() == 1) feature = json(feature[0]);
  if (feature.contains("feature")) feature = json(feature["feature"]);
  return feature.is_object() && feature["_type"] == "ClassLabel"
             ? feature["names"]
             : json();
}

std::vector<Column> ColumnsOf(const arrow::Schema& schema) {
  const std::set<json> categories = CategoriesOf(schema);
  json features = Noted(schema, "huggingface", "/info/features");
  std::vector<Column> columns;
  for (int i = 0; i < schema.num_fields(); ++i) {
    const std::string& name = schema.field(i)->name();
    // pandas stores an index with no name so.
    if (name.starts_with("__index_level_")) continue;
    columns.push_back(
        {i, json(name).dump() + ":",
         schema.field(i)->type()->id() == arrow::Type::DICTIONARY ||
             categories.contains(name),
         ClassNamesOf(features[name])});
  }
  return columns;
}

// As Hive, Spark and pandas write it in a folder's name.
json PartitionValue(const std::string& text, bool categorical) {
  if (text == "__HIVE_DEFAULT_PARTITION__") return nullptr;
  int64_t number = 0;
  if (!categorical && absl::SimpleAtoi(text, &number) &&
      absl::StrCat(number) == text) {
    return number;
  }
  return arrow::util::UriUnescape(text);
}

void AppendValue(const Column& column, bool name_classes, std::string cell,
                 std::string& row) {
  int64_t label = 0;
  if (column.class_names.is_array() && absl::SimpleAtoi(cell, &label)) {
    // -1 marks a row with no label.
    if (label < 0) {
      cell = "null";
    } else if (name_classes) {
      cell = column.class_names.at(label).dump();
    }
  } else if (column.class_names.is_array() && cell.starts_with('[')) {
    json labels = json::parse(cell);
    for (json& item : labels) {
      if (item.is_number_unsigned()) {
        item = column.class_names.at(item.get<size_t>());
      }
    }
    cell = labels.dump();
  } else if (column.categorical && cell != "null" &&
             cell.find_first_of("\"[{") != 0) {
    cell = json(cell == "true"    ? "True"
                : cell == "false" ? "False"
                                  : cell)
               .dump();
  }
  absl::StrAppend(&row, column.key, cell, ",");
}

}  // namespace

arrow::Status WriteRows(arrow::RecordBatchReader& reader,
                        const RowOptions& options, std::ostream& output) {
  const auto schema = reader.schema();
  const std::vector<Column> columns = ColumnsOf(*schema);
  json names = json::array();
  for (const Column& column : columns) {
    names.push_back(schema->field(column.index)->name());
  }
  std::string constants;
  for (const std::string& folder : options.partitions) {
    const std::pair<std::string, std::string> part =
        absl::StrSplit(folder, absl::MaxSplits('=', 1));
    const std::string name = arrow::util::UriUnescape(part.first);
    if (!schema->GetAllFieldIndices(name).empty()) continue;
    names.push_back(name);
    absl::StrAppend(
        &constants, json(name).dump(), ":",
        PartitionValue(part.second, CategoriesOf(*schema).contains(name))
            .dump(),
        ",");
  }
  // pandas stores an index that only counts as its start and its step.
  json range = Noted(*schema, "pandas", "/index_columns/0");
  const bool counts =
      range.is_object() && range["name"].is_string() &&
      schema->GetAllFieldIndices(range["name"].get<std::string>()).empty();
  if (counts) names.insert(names.begin(), range["name"]);
  uint64_t number = counts ? range["start"].get<int64_t>() : 0;
  if (names.empty()) return arrow::Status::Invalid("it has no columns");
  output << names << '\n';
  for (const auto& read : reader) {
    ARROW_ASSIGN_OR_RAISE(const auto batch, read);
    ARROW_RETURN_NOT_OK(batch->ValidateFull());
    const auto& arrays = batch->columns();
    for (int64_t index = 0; index < batch->num_rows(); ++index) {
      std::string row = "{";
      if (counts) {
        absl::StrAppend(&row, range["name"].dump(), ":",
                        static_cast<int64_t>(number), ",");
        number += range["step"].get<int64_t>();
      }
      for (const Column& column : columns) {
        std::string cell;
        AppendCell(*arrays[column.index], index, cell);
        AppendValue(column, options.name_classes, std::move(cell), row);
      }
      row += constants;
      row.back() = '}';
      if (!(output << row << '\n')) return arrow::Status::Cancelled("");
    }
  }
  return arrow::Status::OK();
}

}  // namespace rankfold
