#include "core/data/tokenizer_choice.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/files.h"
#include "common/json_file.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "core/data/byte_pairs.h"
#include "core/data/tokenizer_json.h"
#include "core/data/tokenizer_trimming.h"
#include "core/data/wordpiece.h"
#include "core/data/words.h"

namespace rankfold {
namespace {

constexpr size_t kMaxDistinctWords = 2'000'000;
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
    data_.set_lowercase(ValueOr(settings, "do_lower_case", true));
    const char* odd = nullptr;
    for (const auto& [key, usual] :
         {std::pair("strip_accents", data_.lowercase()),
          {"tokenize_chinese_chars", true},
          {"do_basic_tokenize", true}}) {
      if (ValueOr(settings, key, usual) != usual) odd = key;
    }
    if (!absl::StrContains(
            ValueOr<std::string>(settings, "tokenizer_class", "BertTokenizer"),
            "BertTokenizer")) {
      odd = "tokenizer_class";
    }
    for (const Json& token :
         ValueOr(settings, "added_tokens_decoder", Json::object())) {
      if (std::ranges::count(kSpecialTokens,
                             token.at("content").get<std::string>()) == 0) {
        odd = "added_tokens_decoder";
      }
    }
    if (odd == nullptr) return absl::OkStatus();
    return DataError(
        name, absl::StrCat(odd,
                           " is not that of BERT's tokenizer; save the model "
                           "with a tokenizer.json, or choose another"));
  }

  absl::StatusOr<Tokenizer> Inherit(const Pretrained& model) {
    if (!data_.tokenizer().empty() || data_.has_lowercase()) {
      return FieldError(
          data_.has_lowercase() ? "data.lowercase" : "data.tokenizer",
          "the pretrained model brings its own; remove it");
    }
    const auto file = [&](const char* name) {
      return InputFile{absl::StrCat(model.name(), "/", name),
                       model.files().at(name)};
    };
    const bool json = model.files().contains("tokenizer.json");
    std::string settings;
    if (model.files().contains("tokenizer_config.json")) {
      const InputFile config = file("tokenizer_config.json");
      ASSIGN_OR_RETURN(settings, Read(config));
      RETURN_IF_ERROR(ReadJson(config.name, settings, [&](const Json& read) {
        return json ? absl::OkStatus() : AdoptBertSettings(config.name, read);
      }));
    }
    ASSIGN_OR_RETURN(Tokenizer tokenizer,
                     Load(file(json ? "tokenizer.json" : "vocab.txt")));
    if (!settings.empty()) files_["tokenizer_config.json"] = settings;
    if (data_.has_vocabulary_size() || TrimsLength()) {
      RETURN_IF_ERROR(Trim(tokenizer));
    }
    // So that the filled-in spec can be submitted again.
    data_.clear_lowercase();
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
      tokenizer = BertTokenizer(vocabulary, data_.lowercase());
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
    return FromVocabulary(vocabulary);
  }

  Tokenizer FromVocabulary(const Vocabulary& vocabulary) {
    files_["vocab.txt"] = FormatVocabulary(vocabulary);
    SaveSettings({{"tokenizer_class", "BertTokenizer"},
                  {"do_lower_case", data_.lowercase()}});
    return BertTokenizer(vocabulary, data_.lowercase());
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
      for (const std::string& text : row.fields) {
        split(text, [&](std::string_view word) {
          if (counts.size() < kMaxDistinctWords || counts.contains(word)) {
            ++counts[word];
          }
        });
      }
      return absl::OkStatus();
    }));
    return counts;
  }

  absl::StatusOr<Tokenizer> LearnWordPiece() {
    if (!data_.has_lowercase()) data_.set_lowercase(true);
    ASSIGN_OR_RETURN(const WordCounts words,
                     CountWords([&](std::string_view text, const auto& count) {
                       ForEachWord(text, data_.lowercase(), count);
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
