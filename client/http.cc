#include "client/http.h"

#include <unistd.h>

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/environment.h"
#include "common/http_request.h"
#include "common/status.h"

namespace rankfold {
namespace {

struct Transfer {
  const Descriptor* body;
  absl::Status written;
  HttpResponse response;
  // Of the reply that is coming.
  int status = 0;
  bool answered = false;
  bool begun = false;
};

size_t OnHeader(char* data, size_t, size_t size, void* own) {
  Transfer& transfer = *static_cast<Transfer*>(own);
  const std::string_view line(data, size);
  if (line.starts_with("HTTP/") &&
      !absl::SimpleAtoi(line.substr(line.find(' ') + 1, 3), &transfer.status)) {
    return 0;
  }
  if (absl::StripAsciiWhitespace(line).empty()) {
    // A large file's storage may refuse a HEAD.
    transfer.answered = transfer.body == nullptr &&
                        transfer.status / 100 == 3 &&
                        transfer.response.headers.contains("x-linked-etag");
    return transfer.answered ? 0 : size;
  }
  const std::pair<std::string_view, std::string_view> header =
      absl::StrSplit(line, absl::MaxSplits(':', 1));
  transfer.response.headers.emplace(absl::AsciiStrToLower(header.first),
                                    absl::StripAsciiWhitespace(header.second));
  return size;
}

size_t OnBody(char* data, size_t, size_t size, void* own) {
  Transfer& transfer = *static_cast<Transfer*>(own);
  if (transfer.status / 100 != 2) return size;
  // A server may send the whole file in place of the rest.
  if (!std::exchange(transfer.begun, true) && transfer.status == 200 &&
      ftruncate(transfer.body->number(), 0) != 0) {
    return 0;
  }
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

absl::StatusOr<HttpResponse> Fetch(const std::string& url,
                                   const std::string& token,
                                   const Descriptor* body) {
  Transfer transfer{body};
  HttpRequest request(url, url.starts_with("https:") ? token : "");
  if (const int64_t kept =
          body == nullptr ? 0 : lseek(body->number(), 0, SEEK_END);
      kept > 0) {
    request.Set(CURLOPT_RANGE, absl::StrCat(kept, "-").c_str());
  }
  request.Set(CURLOPT_PROTOCOLS_STR, "http,https");
  request.Set(CURLOPT_REDIR_PROTOCOLS_STR,
              url.starts_with("https:") ? "https" : "http,https");
  request.Set(CURLOPT_NOBODY, body == nullptr ? 1L : 0L);
  request.Set(CURLOPT_FOLLOWLOCATION, 1L);
  request.Set(CURLOPT_CONNECTTIMEOUT, 15L);
  request.Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  request.Set(CURLOPT_LOW_SPEED_TIME, 120L);
  request.Set(CURLOPT_HEADERFUNCTION, &OnHeader);
  request.Set(CURLOPT_HEADERDATA, &transfer);
  request.Set(CURLOPT_WRITEFUNCTION, &OnBody);
  request.Set(CURLOPT_WRITEDATA, &transfer);
  if (const std::string file = Certificates(); !file.empty()) {
    request.Set(CURLOPT_CAINFO, file.c_str());
  }
  const absl::StatusOr<int> status = request.Send();
  RETURN_IF_ERROR(transfer.written);
  ASSIGN_OR_RETURN(transfer.response.status, transfer.answered ? 200 : status);
  return std::move(transfer.response);
}

}  // namespace rankfold
