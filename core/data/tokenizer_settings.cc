#include "core/data/tokenizer_settings.h"

#include <algorithm>
#include <set>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/data/sentencepiece.h"

namespace rankfold {
namespace {

Json AddedTokenEntry(const Json& id, const std::string& content, bool special) {
  return {{"id", id},          {"content", content}, {"single_word", false},
          {"lstrip", false},   {"rstrip", false},    {"normalized", !special},
          {"special", special}};
}

// Sets `key` of a step of this type, if the settings have `setting`.
void Overrule(Json& step, const char* type, const char* key,
              const Json& settings, const char* setting) {
  if (step.is_object() && step.at("type") == type &&
      !ValueOr(settings, setting, Json()).is_null()) {
    step[key] = settings[setting].get<bool>();
  }
}

}  // namespace

Json AddedTokensOf(const Json& settings, const Json& added) {
  Json tokens = Json::array();
  const Json decoder =
      ValueOr(settings, "added_tokens_decoder", Json::object());
  for (const auto& [id, flags] : decoder.items()) {
    Json& token = tokens.emplace_back(
        AddedTokenEntry(Json::parse(id), flags.at("content"),
                        ValueOr(flags, "special", false)));
    for (const char* flag : {"single_word", "lstrip", "rstrip", "normalized"}) {
      token[flag] = ValueOr(flags, flag, token[flag].get<bool>());
    }
  }
  if (!decoder.empty()) return tokens;
  const Json listed =
      ValueOr(settings, "additional_special_tokens", Json::array());
  const std::set<Json> special(listed.begin(), listed.end());
  for (const auto& [content, id] : added.items()) {
    tokens.push_back(AddedTokenEntry(id, content, special.contains(content)));
  }
  return tokens;
}

Json ApplySettings(Json tokenizer, const Json& settings,
                   const Json& added_tokens) {
  const std::string type =
      ValueOr<std::string>(settings, "tokenizer_class", "");
  const bool generic = absl::StrContains(type, "PreTrainedTokenizer") ||
                       type == "TokenizersBackend";
  if (!generic && tokenizer.contains("normalizer")) {
    for (const auto& [key, setting] :
         {std::pair("lowercase", "do_lower_case"),
          {"strip_accents", "strip_accents"},
          {"handle_chinese_chars", "tokenize_chinese_chars"}}) {
      Overrule(tokenizer["normalizer"], "BertNormalizer", key, settings,
               setting);
    }
  }
  // This class drops any step before the bytes, such as the splitting of
  // digits.
  if (absl::StartsWith(type, "GPT2Tokenizer") &&
      ValueOr(tokenizer, "pre_tokenizer", Json::object())
          .contains("pretokenizers")) {
    tokenizer["pre_tokenizer"] = {{"type", "ByteLevel"},
                                  {"add_prefix_space", false},
                                  {"trim_offsets", true},
                                  {"use_regex", true}};
  }
  if (!generic && tokenizer.contains("pre_tokenizer")) {
    Overrule(tokenizer["pre_tokenizer"], "ByteLevel", "add_prefix_space",
             settings, "add_prefix_space");
  }
  // This class takes only the model from the file.
  if (absl::StartsWith(type, "LlamaTokenizer") &&
      ValueOr(tokenizer.at("model"), "byte_fallback", false)) {
    const char* scheme =
        ValueOr(settings, "legacy", false) ? "always" : "first";
    tokenizer["normalizer"] = nullptr;
    tokenizer["pre_tokenizer"] = {
        {"type", "Metaspace"},
        {"replacement", kMetaspace},
        {"prepend_scheme",
         ValueOr(settings, "add_prefix_space", true) ? scheme : "never"},
        {"split", false}};
  }
  std::set<Json> known;
  for (const Json& token : ValueOr(tokenizer, "added_tokens", Json::array())) {
    known.insert(token.at("content"));
  }
  for (const Json& token : added_tokens) {
    if (known.insert(token["content"]).second) {
      tokenizer["added_tokens"].push_back(token);
    }
  }
  return tokenizer;
}

Json BertTokenizerJson(const Vocabulary& vocabulary, Casing casing) {
  Json ids = Json::object();
  for (size_t id = 0; id < vocabulary.size(); ++id) ids[vocabulary[id]] = id;
  Json added = Json::array();
  for (const std::string_view token : kSpecialTokens) {
    if (ids.contains(token)) {
      added.push_back(AddedTokenEntry(ids[token], std::string(token), true));
    }
  }
  const auto named = [&](const char* token) {
    return Json::array({token, ids.at(token)});
  };
  return {
      {"version", "1.0"},
      {"added_tokens", added},
      {"normalizer",
       {{"type", "BertNormalizer"},
        {"clean_text", true},
        {"handle_chinese_chars", true},
        {"strip_accents", casing.strip_accents},
        {"lowercase", casing.lowercase}}},
      {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
      {"post_processor",
       {{"type", "BertProcessing"},
        {"sep", named("[SEP]")},
        {"cls", named("[CLS]")}}},
      {"decoder",
       {{"type", "WordPiece"}, {"prefix", kContinuation}, {"cleanup", true}}},
      {"model",
       {{"type", "WordPiece"},
        {"unk_token", "[UNK]"},
        {"continuing_subword_prefix", kContinuation},
        {"max_input_chars_per_word", kMaxWordCharacters},
        {"vocab", ids}}}};
}

absl::Status AddTokenizerJson(
    google::protobuf::Map<std::string, std::string>& files) {
  constexpr char kSettings[] = "tokenizer_config.json";
  if (files.contains("tokenizer.json") || !files.contains("vocab.txt")) {
    return absl::OkStatus();
  }
  const Vocabulary vocabulary =
      absl::StrSplit(absl::StripSuffix(files["vocab.txt"], "\n"), '\n');
  return ReadJson(kSettings, files[kSettings], [&](Json settings) {
    const bool lowercase = ValueOr(settings, "do_lower_case", true);
    const Casing casing{lowercase,
                        ValueOr(settings, "strip_accents", lowercase)};
    files["tokenizer.json"] =
        BertTokenizerJson(vocabulary, casing).dump() + "\n";
    // Only BERT's own class knows these without being told.
    for (const std::string_view token : kSpecialTokens) {
      if (std::ranges::count(vocabulary, token) == 0) continue;
      settings.emplace(
          absl::AsciiStrToLower(token.substr(1, token.size() - 2)) + "_token",
          token);
    }
    files[kSettings] = settings.dump(2) + "\n";
    return absl::OkStatus();
  });
}

}  // namespace rankfold
