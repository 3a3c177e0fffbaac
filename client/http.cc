#include "client/http.h"

#include <curl/curl.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "common/version.h"

namespace rankfold {
namespace {

struct Transfer {
  const Descriptor* body;
  absl::Status written;
  HttpResponse response;
};

size_t OnHeader(char* data, size_t, size_t size, void* transfer) {
  const std::pair<std::string_view, std::string_view> header =
      absl::StrSplit(std::string_view(data, size), absl::MaxSplits(':', 1));
  static_cast<Transfer*>(transfer)->response.headers.emplace(
      absl::AsciiStrToLower(header.first),
      absl::StripAsciiWhitespace(header.second));
  return size;
}

size_t OnBody(char* data, size_t, size_t size, void* own) {
  Transfer& transfer = *static_cast<Transfer*>(own);
  transfer.written = transfer.body->Write({data, size});
  return transfer.written.ok() ? size : 0;
}

// libcurl's own default lies in the environment that built it.
std::string Certificates() {
  std::string given =
      FirstVariable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
  for (const char* usual : {"/etc/ssl/certs/ca-certificates.crt",
                            "/etc/pki/tls/certs/ca-bundle.crt"}) {
    if (std::error_code ignored;
        given.empty() && std::filesystem::exists(usual, ignored)) {
      given = usual;
    }
  }
  return given;
}

}  // namespace

std::string FirstVariable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

absl::StatusOr<HttpResponse> Fetch(const std::string& url,
                                   const std::string& token,
                                   const Descriptor* body) {
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(),
                                                    curl_easy_cleanup);
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(curl.get(), option, value);
  };
  Transfer transfer{body};
  std::array<char, CURL_ERROR_SIZE> problem = {};
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_REDIR_PROTOCOLS_STR,
      url.starts_with("https:") ? "https" : "http,https");
  set(CURLOPT_USERAGENT, absl::StrCat("rankfold/", kVersion).c_str());
  set(CURLOPT_NOBODY, body == nullptr ? 1L : 0L);
  set(CURLOPT_FOLLOWLOCATION, 1L);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, 15L);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, 120L);
  set(CURLOPT_ERRORBUFFER, problem.data());
  set(CURLOPT_HEADERFUNCTION, &OnHeader);
  set(CURLOPT_HEADERDATA, &transfer);
  set(CURLOPT_WRITEFUNCTION, &OnBody);
  set(CURLOPT_WRITEDATA, &transfer);
  if (const std::string file = Certificates(); !file.empty()) {
    set(CURLOPT_CAINFO, file.c_str());
  }
  if (!token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, token.c_str());
  }
  const CURLcode result = curl_easy_perform(curl.get());
  RETURN_IF_ERROR(transfer.written);
  if (result != CURLE_OK) {
    return absl::UnavailableError(
        problem[0] == '\0' ? curl_easy_strerror(result) : problem.data());
  }
  long status = 0;  // NOLINT(google-runtime-int): libcurl's type.
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
  transfer.response.status = static_cast<int>(status);
  return std::move(transfer.response);
}

}  // namespace rankfold
