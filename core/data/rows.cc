#include "core/data/rows.h"

#include <simdjson.h>

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/job_states.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "core/data/arrow_objects.h"
#include "core/data/columns.h"
#include "core/data/conversation_rows.h"
#include "core/data/label_sets.h"
#include "core/data/piped_text.h"
#include "core/data/table_reader.h"
#include "core/data/table_rows.h"
#include "core/data/word_rows.h"
#include "core/data/words.h"

namespace rankfold {
namespace {

using Inputs = RowFormat::Inputs;

// The first end of a word after `least` bytes, if one comes soon.
size_t CutAfter(std::string_view line, size_t least) {
  size_t cut = least;
  const auto is_space = [&](size_t at) {
    return absl::ascii_isspace(line[at]);
  };
  while (cut < line.size() &&
         (cut < 2 * least ? !is_space(cut) || is_space(cut - 1)
                          : IsContinuationByte(line[cut]))) {
    ++cut;
  }
  return cut;
}

// Long enough to make several rows of tokens, so that these are nearly full,
// unless a short text would then have too few to hold a tenth out.
absl::StatusOr<size_t> StretchBytes(const v1::JobSpec& spec,
                                    const InputFile& file) {
  if (!ReadsLabels(spec)) return 0;
  constexpr size_t kLeastStretches = 20;
  const size_t length = spec.data().max_length();
  ASSIGN_OR_RETURN(LineReader text, LineReader::Open(file));
  size_t bytes = 0;
  while (bytes < kLeastStretches * 32 * length) {
    ASSIGN_OR_RETURN(const std::string_view part, text.NextPart());
    if (part.empty()) break;
    bytes += part.size() - std::ranges::count(part, '\r');
  }
  return std::clamp(bytes / kLeastStretches, length, 32 * length);
}

absl::StatusOr<ReadReport> ForEachStretch(const v1::JobSpec& spec,
                                          const InputFile& file,
                                          RowVisitor visit) {
  ASSIGN_OR_RETURN(const size_t stretch, StretchBytes(spec, file));
  ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file));
  Row row{.fields = {""}, .line = 1, .partial = ReadsLabels(spec)};
  std::string& text = row.fields[0];
  // The latest stretch, which takes in a scrap at the end. That may be one
  // byte, and must not be a whole hold-out.
  std::optional<Row> held;
  const auto flush = [&]() -> absl::Status {
    if (!row.partial) {
      RETURN_IF_ERROR(visit(row));
    } else if (held && text.size() < stretch / 2) {
      held->fields[0] += text;
    } else {
      if (held) RETURN_IF_ERROR(visit(*held));
      held = row;
    }
    text.clear();
    row.follows = row.partial;
    return absl::OkStatus();
  };
  while (true) {
    ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) break;
    std::string_view rest = lines.line();
    if (!row.partial && absl::StripAsciiWhitespace(rest).empty()) rest = "";
    while (row.partial && rest.size() > 2 * stretch) {
      const size_t cut = CutAfter(rest, stretch);
      text += rest.substr(0, cut);
      rest.remove_prefix(cut);
      RETURN_IF_ERROR(flush());
    }
    text += rest;
    // A word and the space after it are never one token, so a cut there changes
    // none.
    const bool ends_in_word =
        !text.empty() && !absl::ascii_isspace(text.back());
    if (!text.empty() && text.size() >= stretch * (ends_in_word ? 1 : 4)) {
      RETURN_IF_ERROR(flush());
    }
    if (text.empty()) row.line = lines.number() + 1;
    if (row.partial && !lines.ending().empty()) text += '\n';
  }
  if (!text.empty()) RETURN_IF_ERROR(flush());
  if (held) RETURN_IF_ERROR(visit(*held));
  return ReadReport{.lines = lines.number() - 1};
}

}  // namespace

// Any table is also a text, so here the name has a say.
absl::StatusOr<bool> IsPlainText(const v1::JobSpec& spec, RowFormat format,
                                 const InputFile& file) {
  if (format.inputs == Inputs::kWords) return HasTextsOnLines(spec, file);
  const std::string lower = absl::AsciiStrToLower(file.name);
  const std::string_view name = absl::StripSuffix(lower, ".gz");
  if (!spec.data().column_names().empty() || name.ends_with(".csv") ||
      name.ends_with(".tsv") || name.ends_with(".jsonl") ||
      name.ends_with(".json") || name.ends_with(".ndjson") ||
      IsArrowTable(file)) {
    return false;
  }
  const bool piped = name == kPipedFile;
  const bool lines_to_score = !ReadsLabels(spec) &&
                              (piped || name.ends_with(".txt")) &&
                              (format.inputs == Inputs::kConversation ||
                               (format.inputs == Inputs::kTextOrPair &&
                                spec.data().text_columns_size() < 2));
  if (format.inputs != Inputs::kDocument && !lines_to_score) return false;
  if (piped && lines_to_score) return IsPipedText(spec.data(), file);
  ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file));
  do {
    ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) return DataError(file.name, "is empty; give a file with text");
  } while (absl::StripAsciiWhitespace(lines.line()).empty());
  const std::vector<std::string> fields = absl::StrSplit(
      absl::StrReplaceAll(lines.line(), {{"\"", ""}}), absl::ByAnyChar("\t,;"));
  const auto& texts = spec.data().text_columns();
  if (!texts.empty() && FindColumn(fields, texts[0])) return false;
  if (lines_to_score && lines.line().starts_with(kFastTextLabel)) return false;
  if (lines_to_score && texts.empty() &&
      absl::StrContains(lines.line(), '\t')) {
    // Such a file may be a table, whose columns DetectColumns then finds.
    v1::DataSpec data;
    if (DetectTextColumns(file, /*pairs=*/true, /*guess=*/false, data).ok()) {
      return false;
    }
  }
  simdjson::dom::parser parser;
  return !parser.parse(lines.line().data(), lines.line().size()).is_object();
}

absl::Status DetectColumns(const InputFile& file, RowFormat format,
                           v1::JobSpec& spec) {
  ASSIGN_OR_RETURN(const bool plain, IsPlainText(spec, format, file));
  if (plain) return absl::OkStatus();
  if (format.inputs == Inputs::kWords) return DetectWordColumns(file, spec);
  if (format.inputs == Inputs::kConversation) {
    return DetectConversationColumns(file, spec);
  }
  v1::DataSpec& data = *spec.mutable_data();
  if (ReadsLabels(spec) && format.label == RowFormat::Label::kSet) {
    RETURN_IF_ERROR(DetectLabelSets(file, data));
  } else if (ReadsLabels(spec) && format.HasOneLabel()) {
    RETURN_IF_ERROR(DetectLabelColumn(file, format.label, data));
  }
  if (format.inputs != Inputs::kFeatures) {
    // A guess could take a headerless file's first row from its predictions.
    return DetectTextColumns(file, format.inputs == Inputs::kTextOrPair,
                             ReadsLabels(spec) || !data.column_names().empty(),
                             data);
  }
  return spec.model().pretrained().empty() ? DetectFeatureColumns(file, data)
                                           : absl::OkStatus();
}

namespace {

absl::StatusOr<ReadReport> ForEachRowOfShard(const v1::JobSpec& spec,
                                             RowFormat format,
                                             const InputFile& file,
                                             RowVisitor visit) {
  ASSIGN_OR_RETURN(const bool plain, IsPlainText(spec, format, file));
  if (plain) return ForEachStretch(spec, file, visit);
  if (format.inputs == Inputs::kWords) return ForEachWordRow(spec, file, visit);
  if (format.inputs == Inputs::kConversation) {
    return ForEachConversation(spec, file, visit);
  }
  // The training file may have been plain text.
  v1::JobSpec own = spec;
  if (format.inputs == Inputs::kDocument) {
    RETURN_IF_ERROR(DetectColumns(file, format, own));
  }
  return ForEachTableRow(own, format, file, visit);
}

}  // namespace

absl::StatusOr<ReadReport> ForEachRow(const v1::JobSpec& spec, RowFormat format,
                                      const InputFile& file, RowVisitor visit) {
  ASSIGN_OR_RETURN(ReadReport all,
                   ForEachRowOfShard(spec, format, file, visit));
  for (const InputFile& shard : file.more_shards) {
    ASSIGN_OR_RETURN(const ReadReport own,
                     ForEachRowOfShard(spec, format, shard, [&](Row row) {
                       row.lines_before = all.lines;
                       return visit(row);
                     }));
    all.skipped += own.skipped;
    all.lines += own.lines;
  }
  return all;
}

}  // namespace rankfold
