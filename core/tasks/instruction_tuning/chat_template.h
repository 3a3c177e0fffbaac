#ifndef RANKFOLD_CORE_TASKS_INSTRUCTION_TUNING_CHAT_TEMPLATE_H_
#define RANKFOLD_CORE_TASKS_INSTRUCTION_TUNING_CHAT_TEMPLATE_H_

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/json_file.h"
#include "common/process.h"
#include "core/data/row.h"

namespace rankfold {

// A conversation as a model reads it.
struct ChatText {
  std::string text;
  // The bytes at which each answer begins and ends.
  std::vector<std::pair<size_t, size_t>> answers;
};

// A model's Jinja template. Jinja itself renders it, in the program
// rankfold-jinja, so that the text is that of transformers, and so that a
// template's time and memory have limits. Not thread-safe.
class ChatTemplate {
 public:
  // `variables` are the special tokens' texts.
  static absl::StatusOr<std::unique_ptr<ChatTemplate>> Start(
      const std::string& source, const Json& variables);

  ChatTemplate(ChildProcess renderer, int socket)
      : renderer_(std::move(renderer)), socket_(socket) {}
  ChatTemplate(const ChatTemplate&) = delete;
  ChatTemplate& operator=(const ChatTemplate&) = delete;
  ~ChatTemplate();

  // What follows an answer.
  const std::string& ending() const { return ending_; }

  // Unless the last message is an answer, the text leads up to one. A template
  // that rewrites earlier turns gives several texts.
  absl::StatusOr<std::vector<ChatText>> Render(
      std::span<const Message> messages);

 private:
  // A line of JSON each way.
  absl::StatusOr<Json> Ask(const Json& request) const;

  ChildProcess renderer_;
  int socket_;
  std::string ending_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_INSTRUCTION_TUNING_CHAT_TEMPLATE_H_
