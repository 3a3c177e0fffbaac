#ifndef RANKFOLD_SERVER_LAUNCH_MESSAGE_SOCKET_H_
#define RANKFOLD_SERVER_LAUNCH_MESSAGE_SOCKET_H_

#include <string>
#include <utility>

#include "absl/time/time.h"
#include "google/protobuf/message.h"

namespace rankfold {

// The argument that makes rankfold-worker a scoring worker.
inline constexpr char kScoringArgument[] = "--score";

// Whole messages over a stream socket, which it owns.
class MessageSocket {
 public:
  enum class Arrival : uint8_t { kMessage, kNothingYet, kClosed };

  explicit MessageSocket(int number) : number_(number) {}
  MessageSocket(MessageSocket&& other) noexcept
      : number_(std::exchange(other.number_, -1)),
        received_(std::move(other.received_)) {}
  ~MessageSocket();

  // False if the other side has gone.
  bool Send(const google::protobuf::Message& message) const;

  Arrival Receive(google::protobuf::Message& message, absl::Duration timeout);

 private:
  int number_;
  std::string received_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_LAUNCH_MESSAGE_SOCKET_H_
