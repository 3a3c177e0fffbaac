#include "common/local_token.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/addresses.h"
#include "common/environment.h"
#include "common/files.h"
#include "common/process.h"

namespace rankfold {
namespace {

std::string HomeDirectory() {
  if (std::string home = Variable("HOME"); !home.empty()) return home;
  std::array<char, 4096> buffer{};
  passwd entry{};
  passwd* found = nullptr;
  getpwuid_r(geteuid(), &entry, buffer.data(), buffer.size(), &found);
  return found == nullptr ? "/" : found->pw_dir;
}

}  // namespace

std::filesystem::path LocalTokenDirectory() {
  return std::filesystem::path(HomeDirectory()) / ".rankfold" / "tokens" /
         HostName();
}

std::optional<std::string> ReadLiveToken(const std::filesystem::path& path) {
  const absl::StatusOr<Descriptor> file =
      Descriptor::Open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  struct stat status{};
  if (!file.ok() || fstat(file->number(), &status) != 0 ||
      status.st_uid != geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return std::nullopt;
  }
  if (flock(file->number(), LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
    return std::nullopt;
  }
  std::array<char, 256> text{};
  const ssize_t size = read(file->number(), text.data(), text.size());
  if (size <= 0) return std::nullopt;
  return std::string(absl::StripAsciiWhitespace(
      std::string_view(text.data(), static_cast<size_t>(size))));
}

std::optional<LocalServer> FindLocalServer(std::string_view address) {
  if (!IsAddress(address) || !IsLocalAddress(address) ||
      address.starts_with("unix:")) {
    return std::nullopt;
  }
  std::vector<std::string> candidates = {std::string(address)};
  if (absl::ConsumePrefix(&address, "localhost:")) {
    candidates = {absl::StrCat("127.0.0.1:", address),
                  absl::StrCat("[::1]:", address)};
  }
  for (const std::string& candidate : candidates) {
    if (const auto token = ReadLiveToken(LocalTokenDirectory() / candidate)) {
      return LocalServer{candidate, *token};
    }
  }
  return std::nullopt;
}

}  // namespace rankfold
