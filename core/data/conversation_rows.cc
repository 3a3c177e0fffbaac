#include "core/data/conversation_rows.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/json_file.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/columns.h"
#include "core/data/splitter.h"
#include "core/data/table_reader.h"

namespace rankfold {
namespace {

using Names = std::vector<std::string>;
using Messages = std::vector<Message>;

// _tasks/instruction_tuning.py has the same names.
constexpr std::array kChatNames = {"messages", "conversations", "conversation"};
constexpr std::array kPromptNames = {"instruction", "prompt", "question",
                                     "query", "input"};
constexpr std::array kContextNames = {"input", "context", "question"};
constexpr std::array kAnswerNames = {"output", "completion", "response",
                                     "answer"};
constexpr std::array kSystemNames = {"system", "system_prompt"};
constexpr std::array<std::pair<const char*, const char*>, 10> kRoles = {
    {{"user", "user"},
     {"human", "user"},
     {"assistant", "assistant"},
     {"gpt", "assistant"},
     {"bot", "assistant"},
     {"model", "assistant"},
     {"system", "system"},
     {"developer", "system"},
     {"tool", "tool"},
     {"observation", "tool"}}};
// The template is rendered twice for each answer.
constexpr size_t kMostMessages = 200;

bool IsChatColumn(const std::string& name) {
  return !ColumnsAmong({name}, kChatNames).empty();
}
bool IsBlankText(std::string_view text) {
  return absl::StripAsciiWhitespace(text).empty();
}

Names PromptColumns(const Names& columns) {
  if (const Names chat = ColumnsAmong(columns, kChatNames); !chat.empty()) {
    return {chat[0]};
  }
  Names found = ColumnsAmong(columns, kPromptNames);
  if (found.empty()) return found;
  found.resize(1);
  for (const std::string& name : ColumnsAmong(columns, kContextNames)) {
    if (name != found[0]) found.push_back(name);
  }
  return found;
}

absl::StatusOr<std::unique_ptr<TableReader>> OpenConversations(
    const v1::DataSpec& data, const InputFile& file) {
  return TableReader::Open(
      file, {data.column_names().begin(), data.column_names().end()},
      [&](const Names& columns) {
        return !PromptColumns(columns).empty() ||
               (!data.text_columns().empty() &&
                FindColumn(columns, data.text_columns(0)));
      });
}

absl::Status ChooseConversationColumns(const Names& columns,
                                       const InputFile& file,
                                       v1::JobSpec& spec) {
  v1::DataSpec& data = *spec.mutable_data();
  const auto refuse = [&](const char* key) {
    return FieldError(
        key, absl::StrCat("cannot be detected among the columns of ",
                          Printable(file.name, 200), " (", QuoteList(columns),
                          "). Set it. Each row needs a prompt and its answer, "
                          "or a list of messages"));
  };
  if (data.text_columns().empty()) {
    const Names found = PromptColumns(columns);
    if (found.empty()) return refuse("data.text_columns");
    data.mutable_text_columns()->Assign(found.begin(), found.end());
  }
  if (!ReadsLabels(spec) || !data.label_column().empty() ||
      IsChatColumn(data.text_columns(0))) {
    return absl::OkStatus();
  }
  const Names answers = ColumnsAmong(columns, kAnswerNames);
  if (answers.size() == 1) {
    data.set_label_column(answers[0]);
  } else if (!answers.empty()) {
    return AmbiguousColumns("data.label_column", file, answers);
  } else if (!ColumnsAmong({data.text_columns(0)}, kPromptNames).empty()) {
    return refuse("data.label_column");
  }
  return absl::OkStatus();
}

// Null if it has neither.
const Json& EitherKey(const Json& message, const char* usual,
                      const char* other) {
  static const auto* const none = new Json();
  if (message.contains(usual)) return message[usual];
  return message.contains(other) ? message[other] : *none;
}

absl::StatusOr<Message> MessageOf(const Json& given) {
  const Json& role = EitherKey(given, "role", "from");
  const Json& content = EitherKey(given, "content", "value");
  if (!EitherKey(given, "tool_calls", "function_call").empty()) {
    return absl::InvalidArgumentError(
        "a message has tool calls, which are not read; write them into its "
        "content");
  }
  if (EitherKey(given, "weight", "loss_weight") == 0) {
    return absl::InvalidArgumentError(
        "a message has the weight 0, but every answer is learnt; remove its "
        "turn, or the weight");
  }
  if (!role.is_string() || !(content.is_string() || content.is_array())) {
    return absl::InvalidArgumentError(
        R"(a message lacks its role or its text; write each like {"role": "user", "content": "Hello"})");
  }
  const std::string name = absl::AsciiStrToLower(
      absl::StripAsciiWhitespace(role.get<std::string>()));
  const auto* known = std::ranges::find_if(
      kRoles, [&](const auto& entry) { return entry.first == name; });
  if (known == kRoles.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the role ", Quote(name),
                     " is unknown; write system, user, assistant or tool"));
  }
  Message message{known->second};
  for (const Json& part : content) {
    const Json& text =
        part.is_string() ? part : EitherKey(part, "text", "value");
    if (!text.is_string()) {
      return absl::InvalidArgumentError(
          "a message has a part that is not text; remove it");
    }
    message.content += text.get<std::string>();
  }
  return message;
}

// A cell is a list of messages, or else the text of one, from `role`.
absl::Status AppendMessages(const TableReader& table, size_t column,
                            const char* role, bool chat, Messages& messages) {
  ASSIGN_OR_RETURN(const std::string cell, table.ListField(column));
  if (IsBlankText(cell)) return absl::OkStatus();
  // A CSV file has lists as text.
  static const auto* const listed = new Splitter(
      *Splitter::Compile(R"(^\[\s*\{\s*['"](?:role|content|from|value)['"])"));
  if (!chat && table.Field(column).ok() && !listed->Matches(cell)) {
    if (!messages.empty() && messages.back().role == role) {
      absl::StrAppend(&messages.back().content, "\n\n", cell);
    } else {
      messages.push_back({role, cell});
    }
    return absl::OkStatus();
  }
  const Json list =
      IsNestedTooDeeply(cell)
          ? Json()
          : Json::parse(cell, nullptr, /*allow_exceptions=*/false);
  if (!list.is_array()) {
    return table.Fault(absl::StrCat(
        Quote(table.columns()[column]),
        " is not a list of messages in JSON; save the rows as JSON Lines or "
        "Parquet, or name the answers in data.label_column"));
  }
  if (messages.size() + list.size() > kMostMessages) {
    return table.Fault("has more than 200 messages; split the conversation");
  }
  for (const Json& given : list) {
    // Alpaca's history has pairs of a prompt and its answer.
    if (given.is_array() && given.size() == 2 && given[0].is_string() &&
        given[1].is_string()) {
      messages.push_back({"user", given[0].get<std::string>()});
      messages.push_back({"assistant", given[1].get<std::string>()});
      continue;
    }
    absl::StatusOr<Message> message = MessageOf(given);
    if (!message.ok()) return table.Fault(message.status().message());
    messages.push_back(*std::move(message));
  }
  return absl::OkStatus();
}

struct ConversationPart {
  size_t column;
  const char* role;
  bool chat = false;
};

absl::StatusOr<std::vector<ConversationPart>> LocateParts(
    const v1::JobSpec& spec, const Names& columns, const InputFile& file) {
  const v1::DataSpec& data = spec.data();
  std::vector<ConversationPart> parts;
  const auto add = [&](const char* key, const std::string& name,
                       const char* role, bool chat) -> absl::Status {
    ASSIGN_OR_RETURN(const size_t at, RequireColumn(key, file, columns, name));
    parts.push_back({at, role, chat});
    return absl::OkStatus();
  };
  if (const Names system = ColumnsAmong(columns, kSystemNames);
      !system.empty()) {
    RETURN_IF_ERROR(add("", system[0], "system", false));
  }
  if (FindColumn(columns, "history")) {
    RETURN_IF_ERROR(add("", "history", "user", true));
  }
  const bool answered = ReadsLabels(spec) && !data.label_column().empty();
  for (const std::string& name : data.text_columns()) {
    RETURN_IF_ERROR(
        add("data.text_columns", name, "user",
            !answered && (ReadsLabels(spec) || IsChatColumn(name))));
  }
  if (answered) {
    RETURN_IF_ERROR(
        add("data.label_column", data.label_column(), "assistant", false));
  }
  return parts;
}

// Returns false if it lacks a prompt, or an answer that it needs.
bool FinishConversation(bool answered, Row& row) {
  Messages& messages = row.messages;
  // A data set may have the system's message both in a column and in the list.
  if (messages.size() > 1 && messages[1].role == "system" &&
      messages[0].content == messages[1].content) {
    messages.erase(messages.begin());
  }
  while (!messages.empty() &&
         (answered ? messages.back().role != "assistant" ||
                         IsBlankText(messages.back().content)
                   : messages.back().role == "assistant")) {
    messages.pop_back();
  }
  row.fields = {""};
  for (size_t i = 0; i + (answered ? 1 : 0) < messages.size(); ++i) {
    if (messages[i].role != "system") {
      absl::StrAppend(row.fields.data(), messages[i].content, "\n");
    }
  }
  return !IsBlankText(row.fields[0]);
}

}  // namespace

bool IsUsualPromptColumn(const std::string& name) {
  return !PromptColumns({name}).empty();
}

absl::Status DetectConversationColumns(const InputFile& file,
                                       v1::JobSpec& spec) {
  ASSIGN_OR_RETURN(const auto table, OpenConversations(spec.data(), file));
  return ChooseConversationColumns(table->columns(), file, spec);
}

absl::StatusOr<ReadReport> ForEachConversation(const v1::JobSpec& spec,
                                               const InputFile& file,
                                               RowVisitor visit) {
  ASSIGN_OR_RETURN(const auto table, OpenConversations(spec.data(), file));
  ASSIGN_OR_RETURN(const auto parts, LocateParts(spec, table->columns(), file));
  ReadReport report;
  Row row{.place = [&] { return table->Place(); }};
  while (true) {
    ASSIGN_OR_RETURN(const bool more, table->Next());
    if (!more) return report;
    report.lines = row.line = table->line();
    row.messages.clear();
    for (const auto& [column, role, chat] : parts) {
      RETURN_IF_ERROR(AppendMessages(*table, column, role, chat, row.messages));
    }
    if (!FinishConversation(ReadsLabels(spec), row)) {
      if (!ReadsLabels(spec)) {
        return table->Fault("has no prompt; add one, or remove the row");
      }
      ++report.skipped;
    } else {
      RETURN_IF_ERROR(table->WithPlace(visit(row)));
    }
  }
}

}  // namespace rankfold
