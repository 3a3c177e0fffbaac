#include "core/data/tokenizer_choice.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/files.h"
#include "common/hash.h"
#include "common/json_file.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "core/data/byte_pairs.h"
#include "core/data/token_ids.h"
#include "core/data/tokenizer_json.h"
#include "core/data/tokenizer_settings.h"
#include "core/data/tokenizer_trimming.h"
#include "core/data/wordpiece.h"
#include "core/data/words.h"

namespace rankfold {
namespace {

// What a model keeps of the one that it starts from, as it is.
constexpr std::array kCarriedFiles = {
    "tokenizer_config.json", "added_tokens.json",  "special_tokens_map.json",
    "chat_template.jinja",   "chat_template.json", "generation_config.json"};
constexpr size_t kMaxFileBytes = 64 << 20;

class Chooser {
 public:
  Chooser(const EncoderSources& sources, TokenizerStyle style,
          internal::CorpusInfo& info)
      : sources_(sources),
        style_(style),
        data_(*info.mutable_detected()),
        files_(*info.mutable_files()),
        original_ids_(*info.mutable_original_ids()) {}

  absl::StatusOr<Tokenizer> Choose() {
    const Pretrained* model = sources_.pretrained;
    if (model != nullptr && (model->files().contains("tokenizer.json") ||
                             model->files().contains("vocab.txt"))) {
      return Inherit(*model);
    }
    if (data_.tokenizer() == kBytesTokenizer) return BuildBytePairs({});
    if (!data_.tokenizer().empty()) {
      return Load({data_.tokenizer(), sources_.paths.at(data_.tokenizer())});
    }
    if (model != nullptr) {
      return FieldError("data.tokenizer",
                        "the pretrained model has no tokenizer.json or "
                        "vocab.txt; save its tokenizer beside it, or name one");
    }
    if (HasTokenIds(data_)) {
      ASSIGN_OR_RETURN(const Vocabulary numbers, NumberedVocabulary(sources_));
      return FromVocabulary(numbers);
    }
    return style_.byte_pairs ? LearnBytePairs() : LearnWordPiece();
  }

 private:
  static absl::StatusOr<std::string> Read(const InputFile& file) {
    auto text = ReadFile(file.path, kMaxFileBytes);
    if (!absl::IsOutOfRange(text.status())) return text;
    return DataError(file.name, "is larger than 64 MiB; give a tokenizer");
  }

  // A bare vocabulary is read only as BERT's own tokenizer reads it.
  absl::Status AdoptBertSettings(std::string_view name, const Json& settings) {
    casing_.lowercase = ValueOr(settings, "do_lower_case", true);
    casing_.strip_accents =
        ValueOr(settings, "strip_accents", casing_.lowercase);
    const char* odd = nullptr;
    for (const char* key : {"tokenize_chinese_chars", "do_basic_tokenize"}) {
      if (!ValueOr(settings, key, true)) odd = key;
    }
    if (!absl::StrContains(
            ValueOr<std::string>(settings, "tokenizer_class", "BertTokenizer"),
            "BertTokenizer")) {
      odd = "tokenizer_class";
    }
    if (odd == nullptr) return absl::OkStatus();
    return DataError(
        name, absl::StrCat(odd,
                           " is not that of BERT's tokenizer; save the model "
                           "with a tokenizer.json, or choose another"));
  }

  static InputFile FileOf(const Pretrained& model, const char* name) {
    return {absl::StrCat(model.name(), "/", name), model.files().at(name)};
  }

  // An empty object if the model has no such file.
  static absl::StatusOr<Json> ReadSettings(const Pretrained& model,
                                           const char* name) {
    if (!model.files().contains(name)) return Json::object();
    const InputFile file = FileOf(model, name);
    ASSIGN_OR_RETURN(const std::string text, Read(file));
    return ReadJson(file.name, text,
                    [](const Json& json) -> absl::StatusOr<Json> {
                      return Json(json.get<Json::object_t>());
                    });
  }

  absl::StatusOr<Tokenizer> InheritVocabulary(const Pretrained& model,
                                              const Json& settings,
                                              const Json& added) {
    const InputFile file = FileOf(model, "vocab.txt");
    ASSIGN_OR_RETURN(const Vocabulary vocabulary, ReadVocabulary(file));
    casing_ = {!IsCased(vocabulary)};
    if (model.files().contains("tokenizer_config.json")) {
      RETURN_IF_ERROR(AdoptBertSettings(
          FileOf(model, "tokenizer_config.json").name, settings));
    }
    if (std::ranges::all_of(added, [](const Json& token) {
          return std::ranges::count(kSpecialTokens,
                                    token["content"].get<std::string>()) > 0;
        })) {
      return FromVocabulary(vocabulary);
    }
    return FromJson(
        file.name,
        ApplySettings(BertTokenizerJson(vocabulary, casing_), settings, added)
                .dump() +
            "\n");
  }

  absl::StatusOr<Tokenizer> InheritJson(const Pretrained& model,
                                        const Json& settings,
                                        const Json& added) {
    const InputFile file = FileOf(model, "tokenizer.json");
    ASSIGN_OR_RETURN(const std::string content, Read(file));
    const std::string_view text = absl::StripPrefix(content, "\xEF\xBB\xBF");
    ASSIGN_OR_RETURN(
        const std::string applied,
        ReadJson(file.name, text,
                 [&](const Json& json) -> absl::StatusOr<std::string> {
                   const Json changed = ApplySettings(json, settings, added);
                   return changed == json ? std::string(text)
                                          : changed.dump() + "\n";
                 }));
    return FromJson(file.name, applied);
  }

  absl::StatusOr<Tokenizer> Inherit(const Pretrained& model) {
    if (!data_.tokenizer().empty() || data_.has_lowercase()) {
      return FieldError(
          data_.has_lowercase() ? "data.lowercase" : "data.tokenizer",
          "the pretrained model brings its own; remove it");
    }
    ASSIGN_OR_RETURN(const Json settings,
                     ReadSettings(model, "tokenizer_config.json"));
    ASSIGN_OR_RETURN(const Json listed,
                     ReadSettings(model, "added_tokens.json"));
    ASSIGN_OR_RETURN(Tokenizer tokenizer,
                     TrustingJson(model.name() + "/tokenizer_config.json", [&] {
                       const Json added = AddedTokensOf(settings, listed);
                       return model.files().contains("tokenizer.json")
                                  ? InheritJson(model, settings, added)
                                  : InheritVocabulary(model, settings, added);
                     }));
    for (const char* name : kCarriedFiles) {
      if (!model.files().contains(name)) continue;
      ASSIGN_OR_RETURN(files_[name], Read(FileOf(model, name)));
    }
    if (data_.has_vocabulary_size() || TrimsLength()) {
      RETURN_IF_ERROR(Trim(tokenizer));
    }
    return tokenizer;
  }

  // The planner leaves the positions open if the rows are to decide them.
  bool TrimsLength() const {
    return sources_.spec.output().trim() &&
           !sources_.spec.model().has_positions();
  }

  // Fits the length and the vocabulary to the training rows.
  absl::Status Trim(Tokenizer& tokenizer) {
    std::vector<int64_t> counts(tokenizer.tokens.size());
    RETURN_IF_ERROR(sources_.training_rows([&](const Row& row) {
      for (const int32_t id :
           tokenizer.Encode(row.fields, data_.max_length()).ids) {
        ++counts[id];
      }
      return absl::OkStatus();
    }));
    if (data_.has_vocabulary_size() &&
        data_.vocabulary_size() < std::ssize(counts)) {
      RETURN_IF_ERROR(TrimVocabulary(counts, tokenizer));
    }
    if (TrimsLength()) RETURN_IF_ERROR(TrimLength(tokenizer));
    const std::string settings = files_["tokenizer_config.json"];
    return ReadJson("tokenizer_config.json", settings, [&](Json read) {
      // It repeats the special tokens under their former ids.
      read.erase("added_tokens_decoder");
      SaveSettings(std::move(read));
      return absl::OkStatus();
    });
  }

  absl::Status TrimVocabulary(const std::vector<int64_t>& counts,
                              Tokenizer& tokenizer) {
    // These give tokens by their former ids.
    files_.erase("added_tokens.json");
    files_.erase("generation_config.json");
    const auto choose = [&](const Json& json) {
      Ids kept = ChooseTokens(tokenizer, json, counts, data_.vocabulary_size());
      original_ids_.Assign(kept.begin(), kept.end());
      return kept;
    };
    if (!files_.contains("tokenizer.json")) {
      Vocabulary vocabulary;
      for (const int32_t id : choose(Json())) {
        vocabulary.push_back(tokenizer.tokens[id]);
      }
      files_["vocab.txt"] = FormatVocabulary(vocabulary);
      tokenizer = BertTokenizer(vocabulary, casing_);
      return absl::OkStatus();
    }
    std::string& text = files_["tokenizer.json"];
    ASSIGN_OR_RETURN(
        text, ReadJson("tokenizer.json", text,
                       [&](const Json& json) -> absl::StatusOr<std::string> {
                         return KeepTokens(json, choose(json)).dump() + "\n";
                       }));
    ASSIGN_OR_RETURN(tokenizer, ReadTokenizerJson("tokenizer.json", text));
    return absl::OkStatus();
  }

  absl::Status TrimLength(const Tokenizer& tokenizer) {
    // With some room for later texts that are longer.
    constexpr size_t kStep = 16;
    size_t longest = 2 * kStep;
    RETURN_IF_ERROR(sources_.training_rows([&](const Row& row) {
      longest = std::max(
          longest, tokenizer.Encode(row.fields, data_.max_length()).ids.size());
      return absl::OkStatus();
    }));
    data_.set_max_length(std::min(
        data_.max_length(), static_cast<int>((longest / kStep + 1) * kStep)));
    return absl::OkStatus();
  }

  absl::StatusOr<Tokenizer> Load(const InputFile& file) {
    ASSIGN_OR_RETURN(const std::string content, Read(file));
    const std::string_view text = absl::StripPrefix(content, "\xEF\xBB\xBF");
    // A vocabulary may start with the token "{", but not with a key after it.
    const std::string_view start = absl::StripLeadingAsciiWhitespace(text);
    if (start.starts_with('{') &&
        absl::StripLeadingAsciiWhitespace(start.substr(1)).starts_with('"')) {
      return FromJson(file.name, text);
    }
    ASSIGN_OR_RETURN(const Vocabulary vocabulary, ReadVocabulary(file));
    if (!data_.has_lowercase()) data_.set_lowercase(!IsCased(vocabulary));
    casing_ = {data_.lowercase()};
    return FromVocabulary(vocabulary);
  }

  Tokenizer FromVocabulary(const Vocabulary& vocabulary) {
    files_["vocab.txt"] = FormatVocabulary(vocabulary);
    Json settings = {{"tokenizer_class", "BertTokenizer"},
                     {"do_lower_case", casing_.lowercase}};
    if (casing_.strip_accents != casing_.lowercase) {
      settings["strip_accents"] = casing_.strip_accents;
    }
    SaveSettings(settings);
    return BertTokenizer(vocabulary, casing_);
  }

  absl::StatusOr<Tokenizer> FromJson(std::string_view name,
                                     std::string_view text) {
    if (data_.has_lowercase()) {
      return FieldError("data.lowercase",
                        "applies only to a WordPiece vocab.txt; remove it");
    }
    ASSIGN_OR_RETURN(Tokenizer tokenizer, ReadTokenizerJson(name, text));
    files_["tokenizer.json"] = text;
    Json settings = {
        {"tokenizer_class", "PreTrainedTokenizerFast"},
        {"model_input_names", Json::array({"input_ids", "attention_mask"})}};
    if (tokenizer.frame.between_of_first >= 0) {
      settings["model_input_names"].push_back("token_type_ids");
    }
    for (const auto& [key, id] : {std::pair("pad_token", tokenizer.PadId()),
                                  {"mask_token", tokenizer.MaskId()},
                                  {"bos_token", tokenizer.BeginId()},
                                  {"eos_token", tokenizer.EndId()}}) {
      if (id) settings[key] = tokenizer.tokens[*id];
    }
    SaveSettings(settings);
    return tokenizer;
  }

  void SaveSettings(Json settings) {
    settings["model_max_length"] = data_.max_length();
    files_["tokenizer_config.json"] = settings.dump(2) + "\n";
  }

  template <typename Split>
  absl::StatusOr<WordCounts> CountWords(const Split& split) const {
    WordCounts counts;
    RETURN_IF_ERROR(sources_.training_rows([&](const Row& row) {
      uint64_t hash = 0;
      for (const std::string& text : row.fields) {
        hash = Combine(hash, HashText(text));
      }
      const auto count = [&](std::string_view word) { counts.Add(word, hash); };
      for (const std::string& text : row.fields) split(text, count);
      if (!row.messages.empty()) split(row.messages.back().content, count);
      return absl::OkStatus();
    }));
    return counts;
  }

  absl::StatusOr<Tokenizer> LearnWordPiece() {
    if (!data_.has_lowercase()) data_.set_lowercase(true);
    // Many languages tell words apart by their marks.
    casing_ = {.lowercase = data_.lowercase(), .strip_accents = false};
    ASSIGN_OR_RETURN(const WordCounts words,
                     CountWords([&](std::string_view text, const auto& count) {
                       ForEachWord(text, casing_, count);
                     }));
    return FromVocabulary(BuildVocabulary(words, data_.vocabulary_size()));
  }

  absl::StatusOr<Tokenizer> LearnBytePairs() {
    ASSIGN_OR_RETURN(const Splitter splitter,
                     Splitter::Compile(kByteLevelWords));
    ASSIGN_OR_RETURN(const WordCounts words,
                     CountWords([&](std::string_view text, const auto& count) {
                       splitter.Split(text, [&](std::string_view word) {
                         count(ToByteAlphabet(word));
                       });
                     }));
    return BuildBytePairs(words);
  }

  absl::StatusOr<Tokenizer> BuildBytePairs(const WordCounts& words) {
    return FromJson(
        "tokenizer.json",
        BuildTokenizerJson(words, data_.vocabulary_size(), style_.ends_texts));
  }

  const EncoderSources& sources_;
  TokenizerStyle style_;
  Casing casing_;
  v1::DataSpec& data_;
  google::protobuf::Map<std::string, std::string>& files_;
  google::protobuf::RepeatedField<int32_t>& original_ids_;
};

}  // namespace

absl::StatusOr<Tokenizer> ChooseTokenizer(const EncoderSources& sources,
                                          TokenizerStyle style,
                                          internal::CorpusInfo& info) {
  return Chooser(sources, style, info).Choose();
}

}  // namespace rankfold
