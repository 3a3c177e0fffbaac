#include "common/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/files.h"
#include "common/status.h"

namespace rankfold {

absl::StatusOr<MappedFile> MappedFile::Open(const std::filesystem::path& path,
                                            bool writable) {
  ASSIGN_OR_RETURN(const Descriptor file,
                   Descriptor::Open(path, writable ? O_RDWR : O_RDONLY));
  const off_t size = lseek(file.number(), 0, SEEK_END);
  if (size == 0) return MappedFile(std::span<char>());
  void* data = mmap(nullptr, size, PROT_READ | (writable ? PROT_WRITE : 0),
                    MAP_SHARED, file.number(), 0);
  if (data == MAP_FAILED) return FileError("map", path);
  return MappedFile(std::span(static_cast<char*>(data), size));
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace rankfold
