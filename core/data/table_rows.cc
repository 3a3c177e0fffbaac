#include "core/data/table_rows.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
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
      return FieldError(
          field,
          absl::StrCat(Printable(file.name, 200), " has no column ",
                       Quote(name), "; ", Suggest(name, columns),
                       " (for a file with no header, set data.column_names)"));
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

// Semicolons come from places where a point may separate thousands. There a
// label such as 12.500 is ambiguous, unless another shows what points mean.
class DecimalPoints {
 public:
  void Note(const std::string& number, const TableReader& table) {
    if (table.delimiter() != ';' || !absl::StrContains(number, '.')) return;
    if (!MayBeThousands(number)) {
      shown_ = true;
    } else if (ambiguous_.ok()) {
      ambiguous_ = table.Fault(absl::StrCat(
          "the point in ", Quote(number),
          " may separate thousands; remove such points, or separate the "
          "columns by commas or tabs"));
    }
  }

  absl::Status Check() const { return shown_ ? absl::OkStatus() : ambiguous_; }

 private:
  bool shown_ = false;
  absl::Status ambiguous_;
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
  DecimalPoints points;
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
      if (format.label == RowFormat::Label::kNumber) {
        points.Note(row.fields.back(), *table);
      }
      row.label = NormaliseLabel(row.fields.back());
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
    } else if (const absl::Status status = visit(row); !status.ok()) {
      return absl::IsInvalidArgument(status) ? table->Fault(status.message())
                                             : status;
    }
  }
  RETURN_IF_ERROR(points.Check());
  return report;
}

}  // namespace rankfold
