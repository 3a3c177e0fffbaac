#include "core/data/line_reader.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

constexpr unsigned kReadBytes = 256 << 10;

// Formats that people pass by mistake, by their first bytes.
constexpr std::array<std::pair<std::string_view, std::string_view>, 7>
    kOtherFormats = {
        {{"PK\x03\x04", "a ZIP archive or an Excel workbook"},
         {"PAR1\x15",
          "a Parquet file, which is read only as a table, and not gzipped"},
         {std::string_view("FEA1\0", 5),
          "a Feather file of version 1, and not 2"},
         {"BZh91AY", "a bzip2 file"},
         {"\xFD\x37zXZ", "an xz file"},
         {"\x28\xB5\x2F\xFD", "a Zstandard file"},
         {"version https://git-lfs", "a Git LFS pointer"}}};

}  // namespace

std::string PlaceIn(std::string_view name, int64_t number,
                    std::string_view unit) {
  return absl::StrCat(Printable(name, 150), ", ", unit, " ", number);
}

absl::Status DataError(std::string_view name, std::string_view problem) {
  return Error(absl::StatusCode::kInvalidArgument, "INVALID_DATA",
               absl::StrCat(Printable(name, 200), ": ", problem));
}

LineReader::LineReader(InputFile input, gzFile_s* file)
    : input_(std::move(input)), file_(file, gzclose) {}

absl::StatusOr<LineReader> LineReader::Open(const InputFile& file) {
  // zlib passes a file through if it is not gzipped.
  gzFile opened = gzopen(file.path.c_str(), "rbe");
  if (opened == nullptr) return FileError("open", file.path);
  return LineReader(
      {file.name, file.path, file.encoding, file.quoted, file.check_cancelled},
      opened);
}

std::string_view LineReader::line() const {
  return std::string_view(text_).substr(begin_, end_ - begin_);
}

std::string_view LineReader::ending() const {
  return std::string_view(text_).substr(end_, next_ - end_);
}

absl::Status LineReader::Fault(std::string_view problem, int64_t line) const {
  return DataError(PlaceIn(name(), line > 0 ? line : number_), problem);
}

absl::StatusOr<bool> LineReader::Next() {
  if (++number_ > kMaxLines) {
    return Fault("is past the limit of a billion lines; use fewer");
  }
  size_t stop = text_.find(terminator_, next_);
  while (stop == std::string::npos && !exhausted_ &&
         text_.size() - next_ <= kMaxRowBytes) {
    text_.erase(0, std::exchange(next_, 0));
    RETURN_IF_ERROR(Fill());
    stop = text_.find(terminator_);
  }
  if (stop == std::string::npos && undecodable_) return Undecodable();
  begin_ = next_;
  end_ = stop == std::string::npos ? text_.size() : stop;
  next_ = stop == std::string::npos ? end_ : end_ + 1;
  if (begin_ == next_) return false;
  while (end_ > begin_ && text_[end_ - 1] == '\r') --end_;
  // Joining files leaves byte-order marks in the middle too.
  if (line().starts_with("\xEF\xBB\xBF")) begin_ += 3;
  RETURN_IF_ERROR(CheckLine());
  return true;
}

absl::StatusOr<std::string_view> LineReader::NextPart() {
  const bool first = number_ == 0;
  number_ += first ? 1 : std::ranges::count(text_, '\n');
  text_.clear();
  while (text_.empty() && !exhausted_) RETURN_IF_ERROR(Fill());
  if (text_.empty() && undecodable_) return Undecodable();
  return absl::StripPrefix(text_, first ? "\xEF\xBB\xBF" : "");
}

absl::Status LineReader::Undecodable() const {
  return Fault(absl::StrCat("is not valid ", decoder_->encoding(), "; ",
                            EncodingRemedy()));
}

std::string LineReader::EncodingRemedy() const {
  if (!input_.encoding) return "save the file as UTF-8";
  return decoder_->has_mark()
             ? "correct the line, or remove the file's byte-order mark and set "
               "data.encoding"
             : "set data.encoding to the file's encoding, such as windows-1252 "
               "or utf-16le, or correct the line";
}

absl::Status LineReader::CheckLine() const {
  if (line().size() > kMaxRowBytes) {
    return Fault("is longer than 4 MiB; put one row on each line");
  }
  if (line().find('\0') != std::string_view::npos) {
    return Fault("has a NUL byte; " + EncodingRemedy());
  }
  return absl::OkStatus();
}

// Text packs about 4 to 1, and a file made to exhaust its reader 1000 to 1.
absl::Status LineReader::CheckExpansion() const {
  constexpr int64_t kAlwaysAllowed = 64 << 20;
  constexpr int64_t kLargestRatio = 100;
  if (gztell(file_.get()) <=
      kAlwaysAllowed + kLargestRatio * gzoffset(file_.get())) {
    return absl::OkStatus();
  }
  return DataError(name(),
                   "unpacks to more than 64 MiB and 100 times its size; if "
                   "that is meant, give it unpacked");
}

absl::Status LineReader::Fill() {
  if (input_.check_cancelled) RETURN_IF_ERROR(input_.check_cancelled());
  std::string bytes(kReadBytes, '\0');
  const int count = gzread(file_.get(), bytes.data(), kReadBytes);
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (count < 0 || error != Z_OK) {
    return DataError(name(),
                     "the gzip data is damaged or cut short; copy the file "
                     "again");
  }
  RETURN_IF_ERROR(CheckExpansion());
  bytes.resize(count);
  const bool first = !decoder_;
  if (first) RETURN_IF_ERROR(StartDecoding(bytes));
  undecodable_ = !decoder_->Append(bytes, text_);
  exhausted_ = count == 0 || undecodable_;
  // Old Mac files end their lines in CR alone, and may have LF inside a cell.
  if (first &&
      std::ranges::count(text_, '\r') > 3 * std::ranges::count(text_, '\n')) {
    terminator_ = '\r';
  }
  return absl::OkStatus();
}

absl::Status LineReader::StartDecoding(std::string_view start) {
  for (const auto& [magic, format] : kOtherFormats) {
    if (start.starts_with(magic)) {
      return DataError(
          name(), absl::StrCat("is ", format, "; give plain or gzipped text"));
    }
  }
  ASSIGN_OR_RETURN(decoder_,
                   Decoder::Open(start, input_.encoding.value_or("")));
  return absl::OkStatus();
}

}  // namespace rankfold
