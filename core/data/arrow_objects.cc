#include "core/data/arrow_objects.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <utility>

#include "common/files.h"
#include "common/json_file.h"
#include "common/process.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

// rankfold-arrow's name for it, or null.
const char* ArrowFormatOf(const InputFile& file) {
  std::array<char, 8> bytes{};
  std::ifstream input(file.path, std::ios::binary);
  if (!input.read(bytes.data(), bytes.size())) return nullptr;
  const std::string_view start(bytes.data(), bytes.size());
  // A CSV file's header may start with these letters too.
  if (start.starts_with("PAR1") && ((start[4] < ' ' && start[4] != '\t' &&
                                     start[4] != '\r' && start[4] != '\n') ||
                                    file.name.ends_with(".parquet"))) {
    return "parquet";
  }
  if (start == std::string_view("ARROW1\0\0", 8)) return "file";
  return start.starts_with("\xFF\xFF\xFF\xFF") ? "stream" : nullptr;
}

class ArrowObjects : public JsonObjects {
 public:
  ArrowObjects(const InputFile& file, ChildProcess reader, int output)
      : name_(file.name),
        check_cancelled_(file.check_cancelled),
        reader_(std::move(reader)),
        output_(output) {
    // Columns of few values pack far better than text, and keys repeat.
    constexpr int64_t kAlwaysAllowed = 64 << 20;
    constexpr int64_t kLargestRatio = 1000;
    std::error_code ignored;
    bytes_left_ =
        kAlwaysAllowed +
        kLargestRatio * static_cast<int64_t>(
                            std::filesystem::file_size(file.path, ignored));
  }
  ArrowObjects(const ArrowObjects&) = delete;
  ArrowObjects& operator=(const ArrowObjects&) = delete;
  ~ArrowObjects() override { close(output_); }

  // The first is the columns' names.
  absl::StatusOr<std::string_view> Next() override {
    if (ended_) return std::string_view();
    if (++number_ > kMaxLines) {
      return DataError(name_, "has more than a billion rows; use fewer");
    }
    size_t end = text_.find('\n', next_);
    while (end == std::string::npos) {
      text_.erase(0, std::exchange(next_, 0));
      const size_t searched = text_.size();
      if (searched > kMaxRowBytes) {
        return DataError(PlaceIn(name_, number_, unit()),
                         "is longer than 4 MiB; drop its largest columns");
      }
      RETURN_IF_ERROR(Fill());
      end = text_.find('\n', searched);
    }
    const std::string_view line =
        std::string_view(text_).substr(next_, end - next_);
    next_ = end + 1;
    if (line.starts_with('!')) {
      return DataError(name_, Printable(line.substr(1), 400));
    }
    ended_ = line == ".";
    return ended_ ? std::string_view() : line;
  }

  int64_t number() const override { return number_; }

 private:
  absl::Status Fill() {
    constexpr int kWaitMilliseconds = 100;
    pollfd ready{output_, POLLIN};
    do {
      if (check_cancelled_) RETURN_IF_ERROR(check_cancelled_());
    } while (poll(&ready, 1, kWaitMilliseconds) <= 0);
    std::array<char, 64 << 10> bytes;
    const ssize_t count = read(output_, bytes.data(), bytes.size());
    if (count <= 0) {
      return DataError(name_,
                       "stopped its reader, rankfold-arrow; copy or write the "
                       "file again, or give it as JSON Lines");
    }
    text_.append(bytes.data(), count);
    bytes_left_ -= count;
    if (bytes_left_ >= 0) return absl::OkStatus();
    return DataError(name_,
                     "unpacks to more than 64 MiB and 1,000 times its size; if "
                     "that is meant, give it as CSV or JSON Lines");
  }

  std::string name_;
  std::function<absl::Status()> check_cancelled_;
  ChildProcess reader_;
  int output_;
  int64_t bytes_left_;
  std::string text_;
  size_t next_ = 0;
  int64_t number_ = -1;
  bool ended_ = false;
};

}  // namespace

bool IsArrowTable(const InputFile& file) {
  return ArrowFormatOf(file) != nullptr;
}

absl::StatusOr<std::unique_ptr<JsonObjects>> OpenArrowTable(
    const InputFile& file, std::vector<std::string>& columns) {
  ASSIGN_OR_RETURN(const auto program, SiblingProgram("rankfold-arrow"));
  const char* format = ArrowFormatOf(file);
  if (format == nullptr) return DataError(file.name, "is changing; try again");
  std::vector<std::string> arguments = {
      program, format, file.name_classes ? "names" : "numbers"};
  arguments.insert(arguments.end(), file.partitions.begin(),
                   file.partitions.end());
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FileError("run", program);
  absl::StatusOr<ChildProcess> reader =
      ChildProcess::Start({.arguments = std::move(arguments),
                           .log = "/dev/null",
                           .input = file.path,
                           .output = ends[1]});
  close(ends[1]);
  if (!reader.ok()) {
    close(ends[0]);
    return reader.status();
  }
  auto objects =
      std::make_unique<ArrowObjects>(file, *std::move(reader), ends[0]);
  ASSIGN_OR_RETURN(const std::string_view names, objects->Next());
  RETURN_IF_ERROR(ReadJson(file.name, names, [&](const Json& json) {
    json.get_to(columns);
    return absl::OkStatus();
  }));
  return objects;
}

}  // namespace rankfold
