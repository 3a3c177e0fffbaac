// Turns the Parquet or Arrow file on standard input into JSON Lines, for
// core/data/arrow_objects.cc. As a process of its own, it keeps a file that is
// damaged, or made to exhaust its reader, from harming the server.

#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/memory_pool.h>
#include <parquet/arrow/reader.h>
#include <sys/resource.h>

#include <exception>
#include <iostream>
#include <memory>
#include <string_view>

#include "common/version.h"
#include "server/arrow/rows.h"

namespace rankfold {
namespace {

constexpr rlim_t kMostBytes = rlim_t{1} << 30;
constexpr char kInput[] = "/proc/self/fd/0";

// A page at a time, however large a row group is.
arrow::Status ReadParquet(const RowOptions& options) {
  constexpr int kBatchRows = 256;
  arrow::MemoryPool* pool = arrow::system_memory_pool();
  parquet::ReaderProperties pages(pool);
  pages.enable_buffered_stream();
  pages.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties batches(/*use_threads=*/false);
  batches.set_batch_size(kBatchRows);
  batches.set_pre_buffer(false);
  parquet::arrow::FileReaderBuilder builder;
  ARROW_RETURN_NOT_OK(builder.OpenFile(kInput, /*memory_map=*/false, pages));
  ARROW_ASSIGN_OR_RAISE(
      const auto file, builder.memory_pool(pool)->properties(batches)->Build());
  ARROW_ASSIGN_OR_RAISE(const auto reader, file->GetRecordBatchReader());
  return WriteRows(*reader, options, std::cout);
}

// Mapped, so that a batch that is not compressed takes no memory.
arrow::Status ReadArrow(bool stream, const RowOptions& options) {
  ARROW_ASSIGN_OR_RAISE(
      const auto input,
      arrow::io::MemoryMappedFile::Open(kInput, arrow::io::FileMode::READ));
  arrow::ipc::IpcReadOptions reading;
  reading.memory_pool = arrow::system_memory_pool();
  reading.use_threads = false;
  if (stream) {
    ARROW_ASSIGN_OR_RAISE(
        const auto reader,
        arrow::ipc::RecordBatchStreamReader::Open(input, reading));
    return WriteRows(*reader, options, std::cout);
  }
  ARROW_ASSIGN_OR_RAISE(
      const auto file, arrow::ipc::RecordBatchFileReader::Open(input, reading));
  int next = 0;
  const auto read =
      [&]() -> arrow::Result<std::shared_ptr<arrow::RecordBatch>> {
    if (next == file->num_record_batches()) return nullptr;
    return file->ReadRecordBatch(next++);
  };
  ARROW_ASSIGN_OR_RAISE(const auto reader,
                        arrow::RecordBatchReader::MakeFromIterator(
                            arrow::MakeFunctionIterator(read), file->schema()));
  return WriteRows(*reader, options, std::cout);
}

arrow::Status Read(std::string_view format, const RowOptions& options) {
  try {
    return format == "parquet" ? ReadParquet(options)
                               : ReadArrow(format == "stream", options);
  } catch (const std::bad_alloc&) {
    return arrow::Status::OutOfMemory("");
  } catch (const std::exception& error) {
    return arrow::Status::Invalid(error.what());
  }
}

}  // namespace
}  // namespace rankfold

// Arguments: parquet, file or stream; names or numbers; and the partitions. The
// last line of the output is "." or else "!" and what went wrong.
int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == std::string_view("--version")) {
    std::cout << rankfold::kVersion << '\n';
    return 0;
  }
  if (argc < 3) {
    std::cerr << "rankfold-arrow is started by rankfold-server; run that\n";
    return 2;
  }
  const rlimit memory{rankfold::kMostBytes, rankfold::kMostBytes};
  setrlimit(RLIMIT_DATA, &memory);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  std::ios::sync_with_stdio(false);
  const arrow::Status status = rankfold::Read(
      argv[1], {std::string_view(argv[2]) == "names", {argv + 3, argv + argc}});
  if (status.ok()) {
    std::cout << ".\n";
  } else if (status.IsOutOfMemory() ||
             status.message().find("Out of memory") != std::string::npos) {
    std::cout << "!needs more than 1 GiB to be read; write it in smaller "
                 "batches, or without its largest columns\n";
  } else {
    std::cout << "!cannot be read ("
              << status.message()
                     .substr(0, status.message().find('\n'))
                     .substr(0, 200)
              << "); copy or write the file again\n";
  }
  return status.ok() ? 0 : 1;
}
