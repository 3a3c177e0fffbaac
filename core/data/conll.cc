#include "core/data/conll.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/errors.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/table_reader.h"
#include "core/data/tags.h"

namespace rankfold {
namespace {

using Fields = std::vector<std::string>;

bool IsBetweenSentences(std::string_view line) {
  line = absl::StripAsciiWhitespace(line);
  return line.empty() || line.starts_with("-DOCSTART-");
}

Fields FieldsOf(std::string_view line, bool tabs) {
  line = absl::StripTrailingAsciiWhitespace(line);
  if (!tabs) {
    return absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
  }
  Fields fields = absl::StrSplit(line, '\t');
  for (std::string& field : fields) absl::StripAsciiWhitespace(&field);
  return fields;
}

// Such as "token" and "tag".
bool IsConllHeader(const Fields& fields) {
  const auto has = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::any_of(fields, [&](const std::string& field) {
      return std::ranges::count(names, FoldedName(field)) > 0;
    });
  };
  return has({"token", "tokens", "word", "words", "form"}) &&
         has({"tag", "tags", "label", "labels", "ner", "nertag", "nertags"});
}

// What the first lines of a file show.
class ConllSample {
 public:
  static absl::StatusOr<ConllSample> Read(const InputFile& file) {
    constexpr size_t kLines = 2000;
    constexpr size_t kMostLineBytes = 1000;
    ASSIGN_OR_RETURN(LineReader reader, LineReader::Open(file));
    ConllSample sample;
    std::vector<std::string> lines;
    while (lines.size() < kLines) {
      ASSIGN_OR_RETURN(const bool more, reader.Next());
      if (!more) break;
      if (IsBetweenSentences(reader.line())) {
        sample.has_breaks_ |= !lines.empty();
      } else if (!reader.line().starts_with('#')) {
        lines.emplace_back(reader.line().substr(0, kMostLineBytes));
      }
    }
    if (lines.empty()) {
      return DataError(file.name, "is empty; give a file with rows");
    }
    sample.tabs_ =
        2 * std::ranges::count_if(lines,
                                  [](const std::string& line) {
                                    return absl::StrContains(
                                        absl::StripAsciiWhitespace(line), '\t');
                                  }) >
        std::ssize(lines);
    std::map<size_t, std::vector<Fields>> by_width;
    for (const std::string& line : lines) {
      Fields fields = FieldsOf(line, sample.tabs_);
      if (!IsConllHeader(fields)) {
        by_width[fields.size()].push_back(std::move(fields));
      }
    }
    for (auto& [width, rows] : by_width) {
      if (rows.size() > sample.rows_.size()) sample.rows_ = std::move(rows);
    }
    if (sample.rows_.empty()) {
      return DataError(file.name, "has only a header; add rows");
    }
    sample.regular_ = 10 * (sample.rows_.size() + 1) >= 9 * lines.size();
    return sample;
  }

  bool tabs() const { return tabs_; }
  size_t width() const { return rows_[0].size(); }

  bool IsConll() const {
    return regular_ &&
           (tabs_ || EntityColumn() || (width() == 1 && has_breaks_));
  }

  // As in CoNLL-U, whose words are numbered in each sentence.
  bool IsNumbered() const { return width() > 2 && HasNumbers(0); }

  // Chunks come before entities, and nested entities after them.
  std::optional<size_t> EntityColumn() const {
    std::optional<size_t> found;
    for (size_t column = 0; width() > 1 && column < width(); ++column) {
      if (!Most(column, IsEntityTag)) continue;
      found = column;
      if (std::ranges::none_of(rows_, [&](const Fields& row) {
            return row[column].ends_with("-NP");
          })) {
        break;
      }
    }
    return found;
  }

  bool HasSentences(size_t column) const {
    return 2 * std::ranges::count_if(rows_,
                                     [&](const Fields& row) {
                                       return absl::StrContains(row[column],
                                                                ' ');
                                     }) >=
           std::ssize(rows_);
  }

  size_t TagColumn() const {
    constexpr size_t kUniversalWidth = 10;
    constexpr size_t kUniversalTags = 3;
    return EntityColumn().value_or(IsNumbered() && width() == kUniversalWidth
                                       ? kUniversalTags
                                       : width() - 1);
  }

  // The first of those whose values vary most.
  size_t WordColumn(std::optional<size_t> tags) const {
    std::vector<size_t> variety(width());
    for (size_t column = 0; column < width(); ++column) {
      std::set<std::string_view> values;
      for (const Fields& row : rows_) values.insert(row[column]);
      if (column != tags && !HasNumbers(column)) {
        variety[column] = values.size();
      }
    }
    const size_t most = std::ranges::max(variety);
    return std::ranges::find_if(variety,
                                [&](size_t own) { return 2 * own >= most; }) -
           variety.begin();
  }

 private:
  bool HasNumbers(size_t column) const {
    return Most(column, [](const std::string& field) {
      return field.find_first_not_of("0123456789-.") == std::string::npos;
    });
  }

  template <typename Test>
  bool Most(size_t column, const Test& test) const {
    return 10 * std::ranges::count_if(
                    rows_,
                    [&](const Fields& row) { return test(row[column]); }) >=
           9 * std::ssize(rows_);
  }

  // Those of the usual width.
  std::vector<Fields> rows_;
  bool tabs_ = false;
  bool has_breaks_ = false;
  bool regular_ = false;
};

absl::StatusOr<std::optional<size_t>> NumberedColumn(const char* key,
                                                     std::string_view name,
                                                     const InputFile& file,
                                                     size_t width) {
  size_t number = 0;
  if (!absl::SimpleAtoi(name, &number)) return std::nullopt;
  if (number >= 1 && number <= width) return number - 1;
  return FieldError(key,
                    absl::StrCat(Printable(file.name, 200), " has ", width,
                                 " columns; give a number from 1 to that"));
}

class SentenceReader {
 public:
  SentenceReader(LineReader lines, const ConllSample& sample, size_t words,
                 std::optional<size_t> tags)
      : lines_(std::move(lines)),
        tabs_(sample.tabs()),
        width_(sample.width()),
        numbered_(sample.IsNumbered()),
        entities_(sample.EntityColumn()),
        words_(words),
        tags_(tags) {}

  absl::StatusOr<ReadReport> Visit(RowVisitor visit) {
    while (true) {
      ASSIGN_OR_RETURN(const bool more, lines_.Next());
      if (more && !IsBetweenSentences(lines_.line())) {
        RETURN_IF_ERROR(AddLine());
        continue;
      }
      if (!row_.words.empty()) {
        const absl::Status status = visit(row_);
        if (absl::IsInvalidArgument(status)) {
          return lines_.Fault(status.message(), row_.line);
        }
        RETURN_IF_ERROR(status);
        row_.words.clear();
      }
      if (!more) return ReadReport{.lines = lines_.number() - 1};
    }
  }

 private:
  // A word may start with that character too.
  bool IsComment(const Fields& fields) const {
    if (!lines_.line().starts_with('#')) return false;
    return fields.size() != width_ || numbered_ ||
           (row_.words.empty() && entities_ &&
            !IsEntityTag(fields[*entities_]));
  }

  absl::Status AddLine() {
    const Fields fields = FieldsOf(lines_.line(), tabs_);
    if (IsComment(fields) || (row_.words.empty() && IsConllHeader(fields))) {
      return absl::OkStatus();
    }
    if (fields.size() != width_) {
      return lines_.Fault(
          absl::StrCat("has ", fields.size(), " columns, and most lines have ",
                       width_, "; correct it, or start a comment with #"));
    }
    // CoNLL-U gives a contraction a line before those of its words.
    if (numbered_ && fields[0].find_first_of("-.") != std::string::npos) {
      return absl::OkStatus();
    }
    if (row_.words.empty()) {
      row_ = {.fields = {""}, .line = lines_.number()};
      row_.place = [this] { return PlaceIn(lines_.name(), row_.line); };
      if (tags_) row_.labels.emplace();
    }
    absl::StrAppend(&row_.fields[0], row_.words.empty() ? "" : " ",
                    fields[words_]);
    if (row_.fields[0].size() > kMaxRowBytes) {
      return lines_.Fault(
          "makes a sentence longer than 4 MiB; put a blank line between "
          "sentences");
    }
    row_.words.push_back(fields[words_]);
    if (tags_ && row_.labels) row_.labels->push_back(fields[*tags_]);
    return absl::OkStatus();
  }

  LineReader lines_;
  bool tabs_;
  size_t width_;
  bool numbered_;
  std::optional<size_t> entities_;
  size_t words_;
  std::optional<size_t> tags_;
  Row row_;
};

}  // namespace

absl::StatusOr<bool> LooksLikeConll(const InputFile& file) {
  ASSIGN_OR_RETURN(const ConllSample sample, ConllSample::Read(file));
  return sample.IsConll();
}

absl::StatusOr<ReadReport> ForEachSentence(const v1::DataSpec& data,
                                           bool tagged, const InputFile& file,
                                           RowVisitor visit) {
  ASSIGN_OR_RETURN(const ConllSample sample, ConllSample::Read(file));
  std::optional<size_t> tags;
  if (tagged) {
    if (sample.width() < 2) {
      return DataError(
          file.name,
          "has no column of tags; write each line like `Paris B-LOC`");
    }
    ASSIGN_OR_RETURN(
        tags, NumberedColumn("data.label_column", data.label_column(), file,
                             sample.width()));
    tags = tags.value_or(sample.TagColumn());
  }
  ASSIGN_OR_RETURN(
      const std::optional<size_t> words,
      NumberedColumn("data.text_columns",
                     data.text_columns().empty() ? "" : data.text_columns(0),
                     file, sample.width()));
  const size_t chosen =
      words.value_or(sample.WordColumn(tags ? tags : sample.EntityColumn()));
  if (!words &&
      (sample.HasSentences(chosen) || (tags && sample.HasSentences(*tags)))) {
    return FieldError("data.text_columns",
                      absl::StrCat(Printable(file.name, 200),
                                   " has several words on a line, and no known "
                                   "header; name the column of texts"));
  }
  ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file));
  return SentenceReader(std::move(lines), sample, chosen, tags).Visit(visit);
}

}  // namespace rankfold
