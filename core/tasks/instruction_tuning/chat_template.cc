#include "core/tasks/instruction_tuning/chat_template.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

constexpr size_t kMostReplyBytes = 64 << 20;

absl::Status NoJinja() {
  return Error(
      absl::StatusCode::kFailedPrecondition, "JINJA_UNAVAILABLE",
      "instruction_tuning needs Python 3 with Jinja2 on the server's machine; "
      "install python3-jinja2, "
      "or name such a Python in the server's variable RANKFOLD_PYTHON");
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Start(
    const std::string& source, const Json& variables) {
  ASSIGN_OR_RETURN(const auto program, SiblingProgram("rankfold-jinja"));
  std::vector<std::string> arguments = {program};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets a variable
  if (const char* python = std::getenv("RANKFOLD_PYTHON")) {
    arguments.insert(arguments.begin(), python);
  }
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return FileError("run", program);
  }
  absl::StatusOr<ChildProcess> renderer =
      ChildProcess::Start({.arguments = std::move(arguments),
                           .log = "/dev/null",
                           .output = ends[1],
                           .two_way = true});
  close(ends[1]);
  if (!renderer.ok()) {
    close(ends[0]);
    return NoJinja();
  }
  auto started = std::make_unique<ChatTemplate>(*std::move(renderer), ends[0]);
  if (!started->Ask(nullptr).ok()) return NoJinja();
  const absl::StatusOr<Json> ending =
      started->Ask({{"source", source}, {"variables", variables}});
  if (!ending.ok()) {
    return FieldError("model.pretrained", ending.status().message(),
                      "INVALID_DATA");
  }
  started->ending_ = ending->get<std::string>();
  return started;
}

ChatTemplate::~ChatTemplate() { close(socket_); }

absl::StatusOr<std::vector<ChatText>> ChatTemplate::Render(
    std::span<const Message> messages) {
  Json request = Json::array();
  for (const auto& [role, content] : messages) {
    request.push_back({{"role", role}, {"content", content}});
  }
  ASSIGN_OR_RETURN(const Json reply, Ask(request));
  std::vector<ChatText> texts;
  for (const Json& own : reply) {
    ChatText& text = texts.emplace_back();
    own.at(0).get_to(text.text);
    own.at(1).get_to(text.answers);
  }
  return texts;
}

absl::StatusOr<Json> ChatTemplate::Ask(const Json& request) const {
  const auto ended = [] {
    return absl::InvalidArgumentError(
        "the chat template takes too much time or memory; correct it, or "
        "shorten the row");
  };
  const std::string line =
      request.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = TEMP_FAILURE_RETRY(
        send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL));
    if (sent <= 0) return ended();
    rest.remove_prefix(sent);
  }
  std::string text;
  while (!text.ends_with('\n')) {
    std::array<char, 16 << 10> bytes;
    const ssize_t count =
        TEMP_FAILURE_RETRY(read(socket_, bytes.data(), bytes.size()));
    if (count <= 0 || text.size() > kMostReplyBytes) return ended();
    text.append(bytes.data(), count);
  }
  Json reply = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (reply.is_discarded()) return ended();
  if (!reply.is_object()) return reply;
  return absl::InvalidArgumentError(Printable(reply.value("error", ""), 500));
}

}  // namespace rankfold
