#include "core/data/table_rows.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/columns.h"
#include "core/data/label_sets.h"
#include "core/data/number_column.h"
#include "core/data/table_reader.h"
#include "core/data/token_ids.h"
#include "core/data/values.h"

namespace rankfold {
namespace {

using Names = std::vector<std::string>;

struct Wanted {
  const char* field;
  std::string name;
};

// The label, if it is read, comes last.
std::vector<Wanted> WantedColumns(const v1::DataSpec& data, bool labelled) {
  std::vector<Wanted> wanted;
  for (const std::string& name : data.text_columns()) {
    wanted.push_back({"data.text_columns", name});
  }
  for (const std::string& name : data.numeric_columns()) {
    wanted.push_back({"data.numeric_columns", name});
  }
  for (const std::string& name : data.categorical_columns()) {
    wanted.push_back({"data.categorical_columns", name});
  }
  if (labelled) wanted.push_back({"data.label_column", data.label_column()});
  return wanted;
}

absl::StatusOr<std::vector<size_t>> Locate(const Names& columns,
                                           const std::vector<Wanted>& wanted,
                                           const InputFile& file) {
  std::vector<size_t> places;
  for (const auto& [field, name] : wanted) {
    const std::optional<size_t> at = FindColumn(columns, name);
    if (!at) {
      // Above a single column, a title cannot be told from a header.
      const char* title =
          columns.size() == 1 ? "if that is a title, remove it; " : "";
      return FieldError(
          field,
          absl::StrCat(Printable(file.name, 200), " has no column ",
                       Quote(name), "; ", Suggest(name, columns), " (", title,
                       "for a file with no header, set data.column_names)"));
    }
    if (std::ranges::count(columns, columns[*at]) > 1) {
      return DataError(file.name, absl::StrCat("has two columns named ",
                                               Quote(name), "; rename one"));
    }
    if (const auto same = std::ranges::find(places, *at);
        same != places.end()) {
      return FieldError(wanted[same - places.begin()].field,
                        absl::StrCat("includes ", Quote(name), ", as ", field,
                                     " does; remove one"));
    }
    places.push_back(*at);
  }
  return places;
}

// Finds a spreadsheet's row of totals, in a column of real labels.
class TotalFinder {
 public:
  void Add(const Row& row) {
    const double value = ParseNumber(row.label).value_or(0);
    // So far beyond all others, a label is not their sum by chance.
    const bool is_total = ++rows_ > 5 && std::abs(value) > 2 * largest_ &&
                          std::abs(value - sum_) <= 1e-3 * std::abs(sum_);
    place_ = is_total ? row.place() : "";
    sum_ += value;
    largest_ = std::max(largest_, std::abs(value));
  }

  absl::Status Check() const {
    if (place_.empty()) return absl::OkStatus();
    return DataError(
        place_,
        "the last label is the sum of the others; remove this row if it is a "
        "total, or else move it up");
  }

 private:
  int64_t rows_ = 0;
  double sum_ = 0;
  double largest_ = 0;
  std::string place_;
};

class RowReader {
 public:
  RowReader(const v1::JobSpec& spec, RowFormat format, TableReader& table,
            std::vector<size_t> places, std::optional<LabelSetReader> sets)
      : data_(spec.data()),
        skips_(ReadsLabels(spec)),
        label_(skips_ && format.HasOneLabel() ? format.label
                                              : RowFormat::Label::kNone),
        // A tokenizer may give the space around a text ids, as it will in use.
        trims_(format.inputs == RowFormat::Inputs::kFeatures ||
               !data_.prompt().empty()),
        table_(table),
        places_(std::move(places)),
        sets_(std::move(sets)),
        numbers_(data_.numeric_columns_size() + 1,
                 NumberColumn(data_.decimal())) {
    if (HasTokenIds(data_)) {
      ids_.emplace(
          table, ReadsLabels(spec) && format.label == RowFormat::Label::kNone);
    }
    row_.place = [&table] { return table.Place(); };
    for (const std::string& label : data_.missing_labels()) {
      missing_.insert(NormaliseLabel(label));
    }
    // GLUE writes this where the annotators did not agree.
    if (FoldedName(data_.label_column()) == "goldlabel") missing_.insert("-");
  }

  absl::StatusOr<ReadReport> Visit(RowVisitor visit) {
    ReadReport report;
    while (true) {
      ASSIGN_OR_RETURN(const bool more, table_.Next());
      if (!more) break;
      report.lines = row_.line = table_.line();
      RETURN_IF_ERROR(ReadFields());
      // Joining files repeats the header, which must not become a class.
      if (IsHeader()) continue;
      if (ids_) RETURN_IF_ERROR(ids_->Read(row_));
      ReadNumbersAndLabel();
      if (sets_) {
        ASSIGN_OR_RETURN(row_.labels, sets_->Read());
      }
      if (skips_ && IsIncomplete()) {
        ++report.skipped;
        continue;
      }
      if (label_ == RowFormat::Label::kNumber) total_.Add(row_);
      RETURN_IF_ERROR(table_.WithPlace(visit(row_)));
    }
    for (const NumberColumn& column : numbers_) RETURN_IF_ERROR(column.Check());
    RETURN_IF_ERROR(total_.Check());
    return report;
  }

 private:
  bool labelled() const { return label_ != RowFormat::Label::kNone; }

  absl::Status ReadFields() {
    row_.fields.resize(places_.size());
    for (size_t i = 0; i < places_.size(); ++i) {
      ASSIGN_OR_RETURN(row_.fields[i], ids_ && i == 0
                                           ? table_.ListField(places_[i])
                                           : table_.Field(places_[i]));
      const bool is_label = labelled() && i + 1 == places_.size();
      if (trims_ || is_label) absl::StripAsciiWhitespace(&row_.fields[i]);
      if (!row_.fields[i].empty() || table_.Has(places_[i])) {
        if (is_label) labelled_width_ = table_.width();
        continue;
      }
      // An unlabelled row has one key fewer, and a misspelt one has not.
      if (is_label ? table_.width() >= labelled_width_
                   : !data_.text_columns().empty()) {
        return table_.Fault(absl::StrCat("has no key ",
                                         Quote(table_.columns()[places_[i]]),
                                         "; add it, with null for no value"));
      }
    }
    return absl::OkStatus();
  }

  bool IsHeader() const {
    return (labelled() || (sets_ && sets_->IsHeader())) &&
           std::ranges::equal(row_.fields, places_,
                              [&](const std::string& field, size_t place) {
                                return absl::StripAsciiWhitespace(field) ==
                                       table_.columns()[place];
                              });
  }

  void ReadNumbersAndLabel() {
    for (int i = 0; i < data_.numeric_columns_size(); ++i) {
      numbers_[i].Read(row_.fields[i], table_);
    }
    if (!labelled()) return;
    std::string& label = row_.label = std::move(row_.fields.back());
    row_.fields.pop_back();
    const bool number = label_ == RowFormat::Label::kNumber;
    if (missing_.contains(NormaliseLabel(label)) ||
        (number && IsMissing(label))) {
      label.clear();
    }
    if (number) {
      numbers_.back().Read(label, table_);
    } else {
      label = NormaliseLabel(label);
    }
  }

  bool IsIncomplete() const {
    return (labelled() && row_.label.empty()) ||
           (!data_.text_columns().empty() &&
            std::ranges::all_of(row_.fields, [](const std::string& text) {
              return absl::StripAsciiWhitespace(text).empty();
            }));
  }

  const v1::DataSpec& data_;
  // Whether an incomplete row is left out.
  const bool skips_;
  const RowFormat::Label label_;
  const bool trims_;
  TableReader& table_;
  const std::vector<size_t> places_;
  const std::optional<LabelSetReader> sets_;
  absl::flat_hash_set<std::string> missing_;
  // The features', then the label's.
  std::vector<NumberColumn> numbers_;
  TotalFinder total_;
  std::optional<TokenIdReader> ids_;
  // The keys of the latest row that had a label's.
  size_t labelled_width_ = std::numeric_limits<size_t>::max();
  Row row_;
};

}  // namespace

absl::StatusOr<ReadReport> ForEachTableRow(const v1::JobSpec& spec,
                                           RowFormat format,
                                           const InputFile& file,
                                           RowVisitor visit) {
  const v1::DataSpec& data = spec.data();
  const std::vector<Wanted> wanted =
      WantedColumns(data, ReadsLabels(spec) && format.HasOneLabel());
  ASSIGN_OR_RETURN(
      const auto table,
      TableReader::Open(
          file, {data.column_names().begin(), data.column_names().end()},
          [&](const Names& columns) {
            return columns.size() >= std::min<size_t>(wanted.size(), 2) &&
                   FindColumn(columns, wanted.back().name).has_value();
          }));
  ASSIGN_OR_RETURN(std::vector<size_t> places,
                   Locate(table->columns(), wanted, file));
  std::optional<LabelSetReader> sets;
  if (ReadsLabels(spec) && format.label == RowFormat::Label::kSet) {
    ASSIGN_OR_RETURN(LabelSetReader reader,
                     LabelSetReader::Open(*table, file, data));
    sets.emplace(std::move(reader));
  }
  return RowReader(spec, format, *table, std::move(places), std::move(sets))
      .Visit(visit);
}

}  // namespace rankfold
