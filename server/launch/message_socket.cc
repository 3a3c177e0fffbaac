#include "server/launch/message_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>

namespace rankfold {

MessageSocket::~MessageSocket() {
  if (number_ >= 0) close(number_);
}

bool MessageSocket::Send(const google::protobuf::Message& message) const {
  const uint64_t length = message.ByteSizeLong();
  std::string bytes(reinterpret_cast<const char*>(&length), sizeof(length));
  message.AppendToString(&bytes);
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = TEMP_FAILURE_RETRY(
        send(number_, rest.data(), rest.size(), MSG_NOSIGNAL));
    if (sent <= 0) return false;
    rest.remove_prefix(sent);
  }
  return true;
}

MessageSocket::Arrival MessageSocket::Receive(
    google::protobuf::Message& message, absl::Duration timeout) {
  const int milliseconds =
      timeout == absl::InfiniteDuration()
          ? -1
          : static_cast<int>(absl::ToInt64Milliseconds(timeout));
  while (true) {
    uint64_t length = 0;
    if (received_.size() >= sizeof(length)) {
      std::memcpy(&length, received_.data(), sizeof(length));
      if (received_.size() - sizeof(length) >= length) {
        const bool whole = message.ParseFromString(
            std::string_view(received_).substr(sizeof(length), length));
        received_.erase(0, sizeof(length) + length);
        return whole ? Arrival::kMessage : Arrival::kClosed;
      }
    }
    pollfd readable{.fd = number_, .events = POLLIN};
    if (TEMP_FAILURE_RETRY(poll(&readable, 1, milliseconds)) == 0) {
      return Arrival::kNothingYet;
    }
    std::array<char, 64 << 10> bytes;
    const ssize_t count =
        TEMP_FAILURE_RETRY(read(number_, bytes.data(), bytes.size()));
    if (count <= 0) return Arrival::kClosed;
    received_.append(bytes.data(), count);
  }
}

}  // namespace rankfold
