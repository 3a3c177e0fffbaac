#include "core/tasks/instruction_tuning/chat_settings.h"

#include <algorithm>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/errors.h"
#include "common/status.h"
#include "core/data/byte_pairs.h"
#include "core/data/wordpiece.h"

namespace rankfold {
namespace {

constexpr char kTemplateFile[] = "chat_template.jinja";
constexpr char kGenerationFile[] = "generation_config.json";
constexpr char kStopKey[] = "eos_token_id";

// For a model that has none. It needs no new tokens.
constexpr std::string_view kPlainTemplate =
    R"({% for message in messages %}
### {{ message.role | capitalize }}:
{{ message.content }}{{ eos_token if message.role == 'assistant' else '\n' }}
{%- if message.role != 'assistant' or not loop.last %}{{ '\n' }}{% endif %}
{% endfor %}
{% if add_generation_prompt %}
### Assistant:
{% endif %})";

// An empty object if there is no such file.
absl::StatusOr<Json> SettingsIn(const internal::CorpusInfo& info,
                                const char* name) {
  if (!info.files().contains(name)) return Json::object();
  return ReadJson(name, info.files().at(name),
                  [](const Json& json) -> absl::StatusOr<Json> {
                    return Json(json.get<Json::object_t>());
                  });
}

// Empty if there is none.
absl::StatusOr<std::string> TemplateIn(const internal::CorpusInfo& info) {
  if (info.files().contains(kTemplateFile)) {
    return info.files().at(kTemplateFile);
  }
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    ASSIGN_OR_RETURN(const Json settings, SettingsIn(info, name));
    const Json given = ValueOr(settings, "chat_template", Json());
    if (given.is_string()) return given.get<std::string>();
    for (const Json& named : given) {
      if (named.at("name") == "default") {
        return named.at("template").get<std::string>();
      }
    }
  }
  return "";
}

absl::StatusOr<Json> SpecialTokenTexts(const Tokenizer& tokenizer,
                                       const internal::CorpusInfo& info) {
  Json texts = Json::object();
  const auto add = [&](const char* key, bool known, size_t id) {
    if (known && id < tokenizer.tokens.size()) {
      texts[key] = tokenizer.tokens[id];
    }
  };
  add("bos_token", info.has_begin_id(), info.begin_id());
  add("eos_token", info.has_end_id(), info.end_id());
  for (const char* name :
       {"special_tokens_map.json", "tokenizer_config.json"}) {
    ASSIGN_OR_RETURN(const Json settings, SettingsIn(info, name));
    for (const auto& [key, token] : settings.items()) {
      if (!key.ends_with("_token") ||
          !(token.is_string() || token.contains("content"))) {
        continue;
      }
      texts[key] = token.is_string() ? token : token["content"];
    }
  }
  return texts;
}

absl::Status NoteStops(const Tokenizer& tokenizer, std::string_view ending,
                       internal::CorpusInfo& info) {
  ASSIGN_OR_RETURN(Json settings, SettingsIn(info, kGenerationFile));
  Json given = ValueOr(settings, kStopKey, Json());
  if (given.is_null() && !info.pretrained_config().empty()) {
    given = ValueOr(Json::parse(info.pretrained_config()), kStopKey, Json());
  }
  Ids stops;
  for (const Json& id : given) stops.push_back(id.get<int32_t>());
  // A base model may have a template whose last token it does not yet stop at.
  for (const int32_t id : tokenizer.Tokenize(ending)) {
    if (std::ranges::count(tokenizer.added, id, &AddedToken::id) == 0) continue;
    if (std::ranges::count(stops, id) == 0) stops.push_back(id);
    break;
  }
  if (stops.empty()) {
    return FieldError(
        "data.tokenizer",
        "has no token such as </s> to end an answer; give one that has");
  }
  info.mutable_stop_ids()->Assign(stops.begin(), stops.end());
  const Json wanted = stops.size() == 1 ? Json(stops[0]) : Json(stops);
  if (settings[kStopKey] != wanted) {
    settings[kStopKey] = wanted;
    (*info.mutable_files())[kGenerationFile] = settings.dump(2) + "\n";
  }
  return absl::OkStatus();
}

std::string TextOfPiece(const std::string& token) {
  int byte = 0;
  if (token.size() == 6 && token.starts_with("<0x") &&
      absl::SimpleHexAtoi(token.substr(3, 2), &byte)) {
    return {static_cast<char>(byte)};
  }
  return absl::StrReplaceAll(token, {{kMetaspace, " "}});
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChatTemplate>> PrepareChat(
    const Tokenizer& tokenizer, internal::CorpusInfo& info) {
  return TrustingJson(
      "the tokenizer's settings",
      [&]() -> absl::StatusOr<std::unique_ptr<ChatTemplate>> {
        ASSIGN_OR_RETURN(std::string source, TemplateIn(info));
        if (source.empty()) {
          source = absl::StrCat(
              tokenizer.frame.before.empty() ? "" : "{{ bos_token }}",
              kPlainTemplate);
          (*info.mutable_files())[kTemplateFile] = source;
        }
        ASSIGN_OR_RETURN(const Json variables,
                         SpecialTokenTexts(tokenizer, info));
        ASSIGN_OR_RETURN(auto started, ChatTemplate::Start(source, variables));
        RETURN_IF_ERROR(NoteStops(tokenizer, started->ending(), info));
        return started;
      });
}

void NoteTokenTexts(const Tokenizer& tokenizer, internal::CorpusInfo& info) {
  const bool bytes = tokenizer.model->BytesOf("").has_value();
  const bool pieces = std::ranges::any_of(
      tokenizer.tokens,
      [](const std::string& token) { return token.starts_with(kMetaspace); });
  info.set_adds_first_space(!bytes);
  for (const std::string& token : tokenizer.tokens) {
    if (bytes || pieces) {
      info.add_token_texts(bytes ? FromByteAlphabet(token)
                                 : TextOfPiece(token));
    } else {
      info.add_token_texts(token.starts_with(kContinuation) ? token.substr(2)
                                                            : " " + token);
    }
  }
  for (const AddedToken& token : tokenizer.added) {
    info.set_token_texts(token.id, token.text);
  }
}

}  // namespace rankfold
