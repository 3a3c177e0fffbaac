#include "client/hub.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/environment.h"
#include "common/errors.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;

// Safe as one part of a path or of a URL.
bool IsWord(std::string_view word) {
  return !word.empty() && word.size() <= 128 && word.front() != '.' &&
         std::ranges::all_of(word, [](char c) {
           return absl::ascii_isalnum(c) || absl::StrContains("._-", c);
         });
}

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// `variables`, or else `name` in `parent`.
fs::path PathFrom(std::initializer_list<const char*> variables,
                  const fs::path& parent, const char* name) {
  const std::string given = FirstVariable(variables);
  if (given.starts_with("~/")) return Variable("HOME") + given.substr(1);
  return given.empty() ? parent / name : fs::path(given);
}

bool IsSwitchedOn(std::initializer_list<const char*> variables) {
  const std::string value = absl::AsciiStrToLower(FirstVariable(variables));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

std::string FirstLineOf(const fs::path& path) {
  return std::string(
      absl::StripAsciiWhitespace(ReadFile(path, 4096).value_or("")));
}

// The name of a file's blob: its SHA-256 if it is large, or else Git's hash.
std::string TagOf(HttpResponse& response) {
  const std::string& tag =
      response
          .headers[response.headers.contains("x-linked-etag") ? "x-linked-etag"
                                                              : "etag"];
  return absl::StrReplaceAll(absl::StripPrefix(tag, "W/"), {{"\"", ""}});
}

}  // namespace

bool HubModel::IsName(std::string_view name) {
  const size_t at = name.find('@');
  const std::vector<std::string_view> parts =
      absl::StrSplit(name, absl::ByAnyChar("/@"));
  return std::ranges::all_of(parts, IsWord) &&
         std::ranges::count(name.substr(0, at), '/') <= 1 &&
         std::ranges::count(name, '@') <= 1;
}

absl::Status HubModel::Fault(std::string_view problem,
                             std::string_view reason) const {
  return FieldError(
      "model.pretrained",
      absl::StrCat(Quote(repository_), " is not a folder, and ", problem),
      reason);
}

absl::StatusOr<HttpResponse> HubModel::Request(const std::string& revision,
                                               const std::string& file,
                                               const Descriptor* into) const {
  const std::string endpoint = Variable("HF_ENDPOINT");
  const std::string url =
      absl::StrCat(endpoint.empty() ? "https://huggingface.co"
                                    : absl::StripSuffix(endpoint, "/"),
                   "/", repository_, "/resolve/",
                   absl::StrReplaceAll(revision, {{"/", "%2F"}}), "/", file);
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<HttpResponse> response = Fetch(url, token_, into);
    if (response.ok() && response->status < 500 && response->status != 429) {
      if (into != nullptr) RETURN_IF_ERROR(into->Sync());
      return response;
    }
    if (response.ok()) {
      response =
          absl::UnavailableError(absl::StrCat("HTTP ", response->status));
    }
    if (!absl::IsUnavailable(response.status())) return response;
    if (attempt == 3) {
      return Fault(
          absl::StrCat("Hugging Face cannot be reached (",
                       Printable(response.status().message(), 200),
                       "); check the network, the proxy and HF_ENDPOINT"),
          "HUB_UNREACHABLE");
    }
    absl::SleepFor(absl::Milliseconds(300) * attempt);
  }
}

absl::StatusOr<HubModel> HubModel::Open(const std::string& name,
                                        Notify notify) {
  HubModel model;
  model.notify_ = std::move(notify);
  std::string revision;
  std::tie(model.repository_, revision) =
      std::pair<std::string, std::string>(absl::StrSplit(name, '@'));
  if (revision.empty()) revision = "main";
  const fs::path home = PathFrom(
      {"HF_HOME"}, PathFrom({"XDG_CACHE_HOME"}, Variable("HOME"), ".cache"),
      "huggingface");
  model.folder_ =
      PathFrom({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home, "hub") /
      ("models--" + absl::StrReplaceAll(model.repository_, {{"/", "--"}}));
  model.token_ = FirstVariable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (model.token_.empty()) {
    model.token_ = FirstLineOf(PathFrom({"HF_TOKEN_PATH"}, home, "token"));
  }
  if (IsSwitchedOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) model.token_.clear();
  model.offline_ = IsSwitchedOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});

  const fs::path ref = model.folder_ / "refs" / revision;
  absl::StatusOr<HttpResponse> head =
      model.offline_
          ? model.Fault(
                "is not in the cache; unset HF_HUB_OFFLINE, or check the name")
          : model.Request(revision, "config.json");
  if (!head.ok()) {
    model.unreachable_ = !std::exchange(model.offline_, true);
    model.commit_ = Exists(ref) ? FirstLineOf(ref) : revision;
    if (IsWord(model.commit_) &&
        Exists(model.folder_ / "snapshots" / model.commit_)) {
      return model;
    }
    return head.status();
  }
  model.commit_ = head->headers["x-repo-commit"];
  if (head->status != 200 || !IsWord(model.commit_)) {
    return model.Fault(absl::StrCat(
        "Hugging Face gives no such model (HTTP ", head->status,
        "); check the name, and set HF_TOKEN if it is private or gated"));
  }
  if (model.commit_ != revision && FirstLineOf(ref) != model.commit_) {
    RETURN_IF_ERROR(CreateDirectories(ref.parent_path()));
    RETURN_IF_ERROR(WriteFile(ref, model.commit_));
  }
  return model;
}

absl::Status HubModel::Download(const std::string& file, const std::string& tag,
                                const fs::path& blob) const {
  notify_(absl::StrCat("Downloading ", repository_, "/", file));
  RETURN_IF_ERROR(CreateDirectories(blob.parent_path()));
  const fs::path partial = blob.native() + ".rankfold-incomplete";
  ASSIGN_OR_RETURN(const Descriptor body,
                   Descriptor::Open(partial, O_WRONLY | O_CREAT | O_APPEND));
  flock(body.number(), LOCK_EX);
  // Another command may have been fetching it.
  if (Exists(blob)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const HttpResponse response, Request(commit_, file, &body));
  // With 416, the part is the whole already.
  const bool came = response.status == 200 || response.status == 206 ||
                    response.status == 416;
  if (!came || (IsSha256(tag) && Sha256OfFile(partial).value_or("") != tag)) {
    unlink(partial.c_str());
    return Fault(absl::StrCat("its ", file, " did not arrive whole (HTTP ",
                              response.status, "); try again"),
                 "HUB_UNREACHABLE");
  }
  return Rename(partial, blob);
}

absl::StatusOr<std::optional<fs::path>> HubModel::Get(
    const std::string& file) const {
  const std::vector<std::string_view> parts = absl::StrSplit(file, '/');
  if (!std::ranges::all_of(parts, IsWord)) return std::nullopt;
  fs::path path = folder_ / "snapshots" / commit_ / file;
  if (Exists(path)) return path;
  const fs::path absent = folder_ / ".no_exist" / commit_ / file;
  if (Exists(absent)) return std::nullopt;
  // Without one of these, texts would get other ids.
  if (unreachable_ &&
      (file.starts_with("tokenizer") || file == "added_tokens.json")) {
    return Fault(
        absl::StrCat(
            "Hugging Face cannot be reached to ask for its ", file,
            "; try again, or set HF_HUB_OFFLINE=1 to use the cache as it is"),
        "HUB_UNREACHABLE");
  }
  if (offline_) return std::nullopt;
  ASSIGN_OR_RETURN(HttpResponse head, Request(commit_, file));
  if (head.status == 404) {
    // A cache that cannot be written only costs the question again.
    if (CreateDirectories(absent.parent_path()).ok()) {
      Descriptor::Create(absent).IgnoreError();
    }
    return std::nullopt;
  }
  const std::string tag = TagOf(head);
  if (head.status != 200 || !IsWord(tag)) {
    return Fault(absl::StrCat("its ", file, " cannot be fetched (HTTP ",
                              head.status,
                              "); check HF_TOKEN and HF_ENDPOINT"));
  }
  fs::path blob = folder_ / "blobs" / tag;
  if (!Exists(blob)) RETURN_IF_ERROR(Download(file, tag, blob));
  RETURN_IF_ERROR(CreateDirectories(path.parent_path()));
  std::error_code ignored;
  fs::create_symlink(blob.lexically_relative(path.parent_path()), path,
                     ignored);
  return blob;
}

}  // namespace rankfold
