#include "core/data/table_rows.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/columns.h"
#include "core/data/table_reader.h"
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

// A column of real labels. Some readings are settled only by the whole column.
class NumericLabels {
 public:
  // Returns the label with a decimal point, or "" for a missing one.
  std::string Read(std::string label, const TableReader& table) {
    if (IsMissing(label)) return "";
    // Semicolons come from places where a point may separate thousands.
    if (table.delimiter() == ';' && absl::StrContains(label, '.')) {
      point_.Note(MayBeThousands(label), label, table);
    }
    std::string pointed = absl::StrReplaceAll(label, {{",", "."}});
    if (pointed == label || !ParseNumber(pointed).ok()) return label;
    comma_.Note(!ParseNumber(label).ok(), label, table);
    return pointed;
  }

  // For each row that is not skipped.
  void Count(const Row& row) {
    const double value = ParseNumber(row.label).value_or(0);
    // So far beyond all others, a label is not their sum by chance.
    const bool is_total = ++rows_ > 5 && std::abs(value) > 2 * largest_ &&
                          std::abs(value - sum_) <= 1e-3 * std::abs(sum_);
    total_line_ = is_total ? row.line : 0;
    sum_ += value;
    largest_ = std::max(largest_, std::abs(value));
  }

  absl::Status Check(const InputFile& file) const {
    if (!point_.is_decimal) RETURN_IF_ERROR(point_.doubt);
    if (!comma_.is_decimal) RETURN_IF_ERROR(comma_.doubt);
    if (total_line_ == 0) return absl::OkStatus();
    return DataError(
        absl::StrCat(Printable(file.name, 150), ", line ", total_line_),
        "the last label is the sum of the others; remove this row if it is a "
        "total, or else move it up");
  }

 private:
  // In 12.500 it is ambiguous, unless a label such as 3.8 shows what it means.
  struct Separator {
    void Note(bool ambiguous, const std::string& label,
              const TableReader& table) {
      is_decimal |= !ambiguous;
      if (!ambiguous || !doubt.ok()) return;
      doubt = table.Fault(absl::StrCat(
          "the ", name, " in ", Quote(label),
          " may separate thousands; remove such separators, or add a zero to "
          "the end of one decimal fraction"));
    }

    const char* name;
    bool is_decimal = false;
    absl::Status doubt;
  };

  Separator point_{"point"};
  Separator comma_{"comma"};
  int64_t rows_ = 0;
  double sum_ = 0;
  double largest_ = 0;
  int64_t total_line_ = 0;
};

}  // namespace

absl::StatusOr<ReadReport> ForEachTableRow(const v1::JobSpec& spec,
                                           RowFormat format,
                                           const InputFile& file,
                                           RowVisitor visit) {
  const v1::DataSpec& data = spec.data();
  const bool labelled = Trains(spec) && format.label != RowFormat::Label::kNone;
  const std::vector<Wanted> wanted = WantedColumns(data, labelled);
  ASSIGN_OR_RETURN(
      const auto table,
      TableReader::Open(
          file, {data.column_names().begin(), data.column_names().end()},
          [&](const Names& columns) {
            return columns.size() >= std::min<size_t>(wanted.size(), 2) &&
                   FindColumn(columns, wanted.back().name).has_value();
          }));
  ASSIGN_OR_RETURN(const std::vector<size_t> places,
                   Locate(table->columns(), wanted, file));
  Row row;
  ReadReport report;
  const bool numeric = labelled && format.label == RowFormat::Label::kNumber;
  NumericLabels numbers;
  bool has_plus = false;
  bool has_minus = false;
  while (true) {
    ASSIGN_OR_RETURN(const bool more, table->Next());
    if (!more) break;
    if (report.warnings.empty() && table->LooksMerged()) {
      report.warnings.emplace_back(
          table
              ->Fault("a quoted text holds lines that look like rows. If the "
                      "quote is a stray one, remove it.")
              .message());
    }
    row.line = table->line();
    row.fields.resize(places.size());
    bool is_header = labelled;
    for (size_t i = 0; i < places.size(); ++i) {
      ASSIGN_OR_RETURN(row.fields[i], table->Field(places[i]));
      // A language model learns the layout too.
      if (format.inputs != RowFormat::Inputs::kDocument) {
        absl::StripAsciiWhitespace(&row.fields[i]);
      }
      is_header &= row.fields[i] == table->columns()[places[i]];
    }
    // Semicolons come from places where a point may separate thousands.
    for (int i = 0; table->delimiter() == ';' && report.warnings.empty() &&
                    i < data.numeric_columns_size();
         ++i) {
      if (!MayBeThousands(row.fields[i])) continue;
      report.warnings.emplace_back(
          table
              ->Fault(absl::StrCat(Quote(row.fields[i]),
                                   " is read with a decimal point. If points "
                                   "separate thousands, remove them."))
              .message());
    }
    // Joining files repeats the header, which must not become a class.
    if (is_header) continue;
    if (labelled) {
      row.label = numeric ? numbers.Read(row.fields.back(), *table)
                          : NormaliseLabel(row.fields.back());
      row.fields.pop_back();
    }
    has_plus |= row.label == "+";
    has_minus |= row.label == "-";
    if (has_plus && has_minus) {
      return table->Fault(
          R"(the label "-" means no label; rename "+" and "-")");
    }
    const bool lacks_text =
        !data.text_columns().empty() &&
        std::ranges::all_of(row.fields, &std::string::empty);
    // GLUE writes "-" where the annotators did not agree.
    const bool lacks_label =
        labelled && (row.label.empty() || row.label == "-");
    if (Trains(spec) && (lacks_text || lacks_label)) {
      ++report.skipped;
      continue;
    }
    if (numeric) numbers.Count(row);
    if (const absl::Status status = visit(row); !status.ok()) {
      return absl::IsInvalidArgument(status) ? table->Fault(status.message())
                                             : status;
    }
  }
  RETURN_IF_ERROR(numbers.Check(file));
  return report;
}

}  // namespace rankfold
