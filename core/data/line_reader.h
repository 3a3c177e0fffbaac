#ifndef RANKFOLD_CORE_DATA_LINE_READER_H_
#define RANKFOLD_CORE_DATA_LINE_READER_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/data/decoder.h"

struct gzFile_s;

namespace rankfold {

struct InputFile {
  // The user's name for the file, which errors use.
  std::string name;
  std::filesystem::path path;
  // The value of `data.encoding`, for a file that this key applies to.
  std::optional<std::string> encoding;
  // That of `data.quoting`.
  std::optional<bool> quoted;
  // If set, is asked now and then whether to go on.
  std::function<absl::Status()> check_cancelled;
  // If this is the first of several shards: the others.
  std::vector<InputFile> more_shards;
  // For Parquet and Arrow: whether a data set's labels get their names, and
  // the folders above the file that stand for columns, such as `year=2024`.
  bool name_classes = true;
  std::vector<std::string> partitions;
};

inline constexpr size_t kMaxRowBytes = size_t{4} << 20;
inline constexpr int64_t kMaxLines = 1'000'000'000;

// Reads the lines of a text file as valid UTF-8. The file may be gzipped.
class LineReader {
 public:
  static absl::StatusOr<LineReader> Open(const InputFile& file);

  // Moves to the next line. Returns false at the end.
  absl::StatusOr<bool> Next();

  // In place of Next: some more of the text, however long its lines are. It is
  // empty at the end, and valid until the next call.
  absl::StatusOr<std::string_view> NextPart();

  // Without its ending. Valid until the next call of Next.
  std::string_view line() const;
  // What ended the line, such as "\r\n".
  std::string_view ending() const;
  int64_t number() const { return number_; }
  const std::string& name() const { return input_.name; }
  const InputFile& file() const { return input_; }

  // "name, line 3: problem", for the current line or an earlier one.
  absl::Status Fault(std::string_view problem, int64_t line = 0) const;

 private:
  LineReader(InputFile input, gzFile_s* file);

  absl::Status Fill();
  absl::Status CheckExpansion() const;
  absl::Status StartDecoding(std::string_view start);
  absl::Status CheckLine() const;
  absl::Status Undecodable() const;
  std::string EncodingRemedy() const;

  InputFile input_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::optional<Decoder> decoder_;
  char terminator_ = '\n';
  bool exhausted_ = false;
  // Whether text_ ends where the file has bytes that cannot be decoded.
  bool undecodable_ = false;
  std::string text_;
  // The current line is [begin_, end_) of text_, and its ending runs to next_.
  size_t begin_ = 0;
  size_t end_ = 0;
  size_t next_ = 0;
  int64_t number_ = 0;
};

// Such as "train.csv, line 3".
std::string PlaceIn(std::string_view name, int64_t number,
                    std::string_view unit = "line");

// "name: problem", as INVALID_DATA.
absl::Status DataError(std::string_view name, std::string_view problem);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_LINE_READER_H_
