#include "server/security/generated_token.h"

#include <fcntl.h>
#include <netdb.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/local_token.h"
#include "common/log.h"
#include "common/status.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;

// gRPC starts if it can bind any address of a name, and does not say which.
std::set<std::string> ListeningAddresses(int port) {
  std::set<std::string> addresses;
  std::error_code error;
  for (fs::directory_iterator entry("/proc/self/fd", error), end;
       !error && entry != end; entry.increment(error)) {
    int number = 0;
    int listening = 0;
    socklen_t flag_size = sizeof(listening);
    sockaddr_storage storage{};
    auto* bound = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof(storage);
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> service{};
    if (!absl::SimpleAtoi(entry->path().filename().native(), &number) ||
        getsockopt(number, SOL_SOCKET, SO_ACCEPTCONN, &listening, &flag_size) !=
            0 ||
        listening == 0 || getsockname(number, bound, &size) != 0 ||
        bound->sa_family == AF_UNIX ||
        getnameinfo(bound, size, host.data(), host.size(), service.data(),
                    service.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0 ||
        service.data() != std::to_string(port)) {
      continue;
    }
    // gRPC binds an IPv4 address in its IPv6 form.
    const std::string_view name = absl::StripPrefix(host.data(), "::ffff:");
    addresses.insert(absl::StrContains(name, ':')
                         ? absl::StrCat("[", name, "]:", port)
                         : absl::StrCat(name, ":", port));
  }
  return addresses;
}

absl::StatusOr<Descriptor> OpenPrivateDirectory(const fs::path& path) {
  RETURN_IF_ERROR(CreateDirectories(path));
  ASSIGN_OR_RETURN(Descriptor directory,
                   Descriptor::Open(path, O_RDONLY | O_DIRECTORY));
  if (fchmod(directory.number(), S_IRWXU) != 0) {
    return FileError("protect", path);
  }
  return directory;
}

// Those of servers that were killed.
void RemoveStaleFiles(const fs::path& directory) {
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end;
       !error && entry != end; entry.increment(error)) {
    const auto file = Descriptor::Open(entry->path(), O_RDONLY | O_NONBLOCK);
    if (file.ok() && flock(file->number(), LOCK_SH | LOCK_NB) == 0) {
      unlink(entry->path().c_str());
    }
  }
}

// The file is whole and locked by the time that it has its name.
absl::StatusOr<Descriptor> WriteLocked(const fs::path& path,
                                       std::string_view content) {
  ASSIGN_OR_RETURN(const ScratchDirectory scratch,
                   ScratchDirectory::Create(path.parent_path(), ".new-"));
  const fs::path draft = scratch.path() / "token";
  ASSIGN_OR_RETURN(Descriptor file, Descriptor::Create(draft));
  if (fchmod(file.number(), S_IRUSR | S_IWUSR) != 0) {
    return FileError("protect", path);
  }
  if (flock(file.number(), LOCK_EX) != 0) return FileError("lock", path);
  RETURN_IF_ERROR(file.Write(content));
  RETURN_IF_ERROR(Rename(draft, path));
  return file;
}

}  // namespace

absl::Status GeneratedToken::Publish(int port) {
  Withdraw();
  const std::set<std::string> addresses = ListeningAddresses(port);
  if (addresses.empty()) {
    return absl::InternalError("/proc/self/fd does not show the server's port");
  }
  const fs::path directory = LocalTokenDirectory();
  ASSIGN_OR_RETURN(const Descriptor handle, OpenPrivateDirectory(directory));
  // Without the lock, this could remove another server's new file in place of
  // the stale one that had its name.
  if (flock(handle.number(), LOCK_EX) == 0) RemoveStaleFiles(directory);
  for (const std::string& address : addresses) {
    const fs::path path = directory / address;
    ASSIGN_OR_RETURN(Descriptor file, WriteLocked(path, token_ + "\n"));
    files_.emplace(path, std::move(file));
    Log(Level::kInfo, "wrote the token that this user's clients present",
        {{"path", path.native()}});
  }
  published_ = true;
  return absl::OkStatus();
}

void GeneratedToken::Withdraw() {
  published_ = false;
  for (const auto& [path, file] : files_) unlink(path.c_str());
  files_.clear();
}

// By hashes, so that the time of a comparison gives nothing away.
bool GeneratedToken::Matches(std::string_view token) const {
  return Sha256Of(token) == Sha256Of(token_);
}

}  // namespace rankfold
