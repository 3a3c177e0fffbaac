#ifndef RANKFOLD_CLIENT_HTTP_H_
#define RANKFOLD_CLIENT_HTTP_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files.h"

namespace rankfold {

struct HttpResponse {
  int status = 0;
  // By lower-case name. Across redirects, the first value stands.
  std::map<std::string, std::string> headers;
};

// A GET that goes on from what `body` holds, which is open for appending, or a
// HEAD if that is null. It follows redirects, but a HEAD ends at the hub's own
// answer. `token`, if there is one, goes only to the first host, and only over
// TLS. It honours the variables for proxies and certificates. The error is
// Unavailable if no answer came.
absl::StatusOr<HttpResponse> Fetch(const std::string& url,
                                   const std::string& token,
                                   const Descriptor* body);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_HTTP_H_
