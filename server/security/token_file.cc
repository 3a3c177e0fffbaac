#include "server/security/token_file.h"

#include <sys/stat.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/files.h"
#include "common/log.h"
#include "common/sha256.h"

namespace rankfold {
namespace {

constexpr size_t kMaxFileBytes = 4 << 20;
constexpr std::array<std::string_view, 3> kRoles = {"viewer", "user", "admin"};

bool IsName(std::string_view name) {
  return name.size() <= 63 && std::ranges::all_of(name, [](char c) {
           return absl::ascii_isalnum(c) || absl::StrContains("._-@", c);
         });
}

// Returns what is wrong with the line, or "".
std::string AddLine(std::string_view line,
                    std::map<std::string, Caller>& callers) {
  std::vector<std::string_view> words =
      absl::StrSplit(line, absl::ByAsciiWhitespace(), absl::SkipEmpty());
  words.erase(
      std::ranges::find_if(
          words, [](std::string_view word) { return word.starts_with('#'); }),
      words.end());
  if (words.empty()) return "";
  if (words.size() != 3) return "needs three words; write NAME ROLE TOKEN";
  if (!IsName(words[0])) {
    return "the name is not allowed; use up to 63 letters, digits, '.', '_', "
           "'-' or '@'";
  }
  const auto role = std::ranges::find(kRoles, words[1]);
  if (role == kRoles.end()) {
    return "the role is unknown; choose viewer, user or admin";
  }
  std::string_view token = words[2];
  const bool hashed = absl::ConsumePrefix(&token, "sha256:");
  if (hashed ? !IsSha256(token)
             : token.size() < 16 ||
                   !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return "the token is not allowed; give 16 ASCII characters or more, or "
           "sha256: and 64 lower-case hexadecimal digits";
  }
  const Caller caller{std::string(words[0]),
                      static_cast<Role>(role - kRoles.begin())};
  const bool added =
      callers.emplace(hashed ? std::string(token) : Sha256Of(token), caller)
          .second;
  return added ? "" : "an earlier line has the same token; give each its own";
}

}  // namespace

absl::StatusOr<std::unique_ptr<TokenFile>> TokenFile::Open(
    std::filesystem::path path) {
  auto file = std::make_unique<TokenFile>(std::move(path));
  const absl::MutexLock lock(file->mutex_);
  const std::vector<std::string> problems = file->ReloadIfChanged();
  if (!problems.empty()) return absl::InvalidArgumentError(problems.front());
  return file;
}

std::vector<std::string> TokenFile::ReloadIfChanged() {
  struct stat status{};
  stat(path_.c_str(), &status);
  const std::array<int64_t, 4> stamp = {static_cast<int64_t>(status.st_ino),
                                        status.st_size, status.st_ctim.tv_sec,
                                        status.st_ctim.tv_nsec};
  const bool changed = std::exchange(stamp_, stamp) != stamp;
  if (!changed && !unread_) return {};
  const absl::StatusOr<std::string> text = ReadFile(path_, kMaxFileBytes);
  // The tokens outlast only a want of descriptors or memory.
  unread_ = absl::IsResourceExhausted(text.status());
  if (!unread_) callers_.clear();
  if (!text.ok()) {
    if (!changed) return {};
    return {absl::StrCat(text.status().message(), "; check --tokens")};
  }
  if ((status.st_mode & S_IWOTH) != 0) {
    return {absl::StrCat("every user can change ", path_.native(),
                         "; run chmod 600 on it")};
  }
  std::vector<std::string> problems;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(
           absl::StripPrefix(*text, "\xEF\xBB\xBF"), absl::ByChar('\n'))) {
    ++number;
    if (const std::string problem = AddLine(line, callers_); !problem.empty()) {
      problems.push_back(
          absl::StrCat(path_.native(), ", line ", number, ": ", problem));
    }
  }
  Log(Level::kInfo, "read the tokens", {{"count", std::ssize(callers_)}});
  return problems;
}

bool TokenFile::MaySubmit(const std::string& name) {
  const absl::MutexLock lock(mutex_);
  for (const std::string& problem : ReloadIfChanged()) {
    Log(Level::kError, problem);
  }
  return std::ranges::any_of(callers_, [&](const auto& entry) {
    return entry.second.name == name && entry.second.role >= Role::kUser;
  });
}

std::optional<Caller> TokenFile::Find(std::string_view token) {
  const std::string hash = Sha256Of(token);
  const absl::MutexLock lock(mutex_);
  for (const std::string& problem : ReloadIfChanged()) {
    Log(Level::kError, problem);
  }
  const auto found = callers_.find(hash);
  if (found == callers_.end()) return std::nullopt;
  return found->second;
}

}  // namespace rankfold
