#include "core/data/tokenizer_json.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "common/json_file.h"
#include "common/status.h"
#include "core/data/byte_pairs.h"
#include "core/data/sentencepiece.h"
#include "core/data/wordpiece.h"

namespace rankfold {
namespace {

constexpr int64_t kMaxTokens = 1'000'000;
constexpr size_t kMaxAddedTokens = 65536;
constexpr size_t kMaxAddedBytes = 256;

// The steps of a component, which may be null, one step or a Sequence.
std::vector<Json> StepsOf(const Json& json, const char* key, const char* list) {
  const Json component = json.value(key, Json());
  if (component.is_null()) return {};
  if (component.at("type") != "Sequence") return {component};
  return component.at(list);
}

class JsonReader {
 public:
  JsonReader(std::string_view name, const Json& json)
      : name_(name), json_(json), model_(json.at("model")) {}

  absl::StatusOr<Tokenizer> Read() && {
    // Early files leave the type out.
    const std::string type =
        model_.value("type", model_.contains("merges")       ? "BPE"
                             : model_.at("vocab").is_array() ? "Unigram"
                                                             : "WordPiece");
    if (type == "Unigram") {
      RETURN_IF_ERROR(ReadUnigram());
    } else if (type == "BPE" || type == "WordPiece") {
      RETURN_IF_ERROR(ReadIds());
      RETURN_IF_ERROR(type == "BPE" ? ReadBytePairs() : ReadWordPiece());
    } else {
      return Unsupported("the model " + Quote(type));
    }
    RETURN_IF_ERROR(ReadAddedTokens());
    for (const Json& step : StepsOf(json_, "post_processor", "processors")) {
      RETURN_IF_ERROR(ReadFrame(step));
    }
    tokenizer_.IndexAddedTokens();
    return std::move(tokenizer_);
  }

 private:
  absl::Status Unsupported(std::string_view what) const {
    return DataError(
        name_,
        absl::StrCat(
            what,
            " is not supported; give a WordPiece, BPE or Unigram tokenizer"));
  }

  absl::Status UnsupportedStep(const char* kind, const Json& step) const {
    return Unsupported(absl::StrCat("the ", kind, " ",
                                    Quote(step.at("type").get<std::string>())));
  }

  absl::Status Require(const Json& object, const char* key,
                       const Json& value) const {
    if (ValueOr(object, key, value) == value) return absl::OkStatus();
    return Unsupported(
        absl::StrCat(key, ": ", Printable(object[key].dump(), 60)));
  }

  absl::Status Place(const std::string& token, int64_t id) {
    if (id < 0 || id >= kMaxTokens) {
      return Unsupported("an id outside 0 to 999,999");
    }
    tokenizer_.tokens.resize(
        std::max<size_t>(tokenizer_.tokens.size(), id + 1));
    tokenizer_.tokens[id] = token;
    return absl::OkStatus();
  }

  absl::Status ReadIds() {
    for (const auto& [token, id] :
         model_.at("vocab").get_ref<const Json::object_t&>()) {
      RETURN_IF_ERROR(Place(token, id));
    }
    const auto unknown =
        model_["vocab"].find(ValueOr<std::string>(model_, "unk_token", ""));
    if (unknown != model_["vocab"].end()) tokenizer_.unknown_id = *unknown;
    return absl::OkStatus();
  }

  UnknownText Unknown() const {
    return {tokenizer_.tokens, tokenizer_.unknown_id,
            ValueOr(model_, "byte_fallback", false)};
  }

  absl::Status UseMetaspace(std::shared_ptr<const SubwordModel> words) {
    const std::vector<Json> normalizers =
        StepsOf(json_, "normalizer", "normalizers");
    auto model = WithMetaspace(normalizers,
                               StepsOf(json_, "pre_tokenizer", "pretokenizers"),
                               std::move(words));
    if (!model.ok()) return Unsupported(model.status().message());
    tokenizer_.model = *std::move(model);
    // The text around such a token is normalised twice.
    const auto prepends = [](const Json& step) {
      return step["type"] == "Prepend";
    };
    if (std::ranges::none_of(normalizers, prepends)) return absl::OkStatus();
    for (const Json& token : ValueOr(json_, "added_tokens", Json::array())) {
      RETURN_IF_ERROR(Require(token, "normalized", false));
    }
    return absl::OkStatus();
  }

  absl::Status ReadUnigram() {
    std::vector<double> scores;
    for (const Json& piece :
         model_.at("vocab").get_ref<const Json::array_t&>()) {
      RETURN_IF_ERROR(Place(piece.at(0), std::ssize(scores)));
      if (tokenizer_.tokens.back().size() > kMaxAddedBytes) {
        return Unsupported("a token of more than 256 bytes");
      }
      scores.push_back(piece.at(1));
    }
    const int64_t unknown = ValueOr<int64_t>(model_, "unk_id", -1);
    if (unknown < 0 || unknown >= std::ssize(scores)) {
      return Unsupported("Unigram without an unk_id among its tokens");
    }
    tokenizer_.unknown_id = unknown;
    return UseMetaspace(MakeUnigram(tokenizer_.tokens, scores, Unknown()));
  }

  absl::Status ReadAddedTokens() {
    const Json added = ValueOr(json_, "added_tokens", Json::array());
    if (added.size() > kMaxAddedTokens) {
      return Unsupported("more than 65,536 added tokens");
    }
    for (const Json& token : added) {
      RETURN_IF_ERROR(Require(token, "single_word", false));
      if (token.at("content").get_ref<const std::string&>().size() >
          kMaxAddedBytes) {
        return Unsupported("an added token of more than 256 bytes");
      }
      RETURN_IF_ERROR(Place(token.at("content"), token.at("id")));
      if (token["content"].get<std::string>().empty()) continue;
      tokenizer_.added.push_back({token["content"], token["id"],
                                  ValueOr(token, "lstrip", false),
                                  ValueOr(token, "rstrip", false),
                                  ValueOr(token, "normalized", false)});
    }
    return absl::OkStatus();
  }

  absl::Status ReadWordPiece() {
    const std::vector<Json> normalizers =
        StepsOf(json_, "normalizer", "normalizers");
    const std::vector<Json> splitters =
        StepsOf(json_, "pre_tokenizer", "pretokenizers");
    Casing casing;
    for (const Json& step : normalizers) {
      if (step.at("type") != "BertNormalizer") {
        return UnsupportedStep("normalizer", step);
      }
      casing.lowercase = ValueOr(step, "lowercase", true);
      casing.strip_accents = ValueOr(step, "strip_accents", casing.lowercase);
      RETURN_IF_ERROR(Require(step, "clean_text", true));
      RETURN_IF_ERROR(Require(step, "handle_chinese_chars", true));
    }
    for (const Json& step : splitters) {
      if (step.at("type") != "BertPreTokenizer") {
        return UnsupportedStep("pre_tokenizer", step);
      }
    }
    if (normalizers.size() != 1 || splitters.empty() ||
        !tokenizer_.unknown_id) {
      return Unsupported(
          "WordPiece without BertNormalizer, BertPreTokenizer and an "
          "unk_token");
    }
    RETURN_IF_ERROR(
        Require(model_, "continuing_subword_prefix", kContinuation));
    RETURN_IF_ERROR(
        Require(model_, "max_input_chars_per_word", kMaxWordCharacters));
    tokenizer_.model =
        MakeWordPiece(tokenizer_.tokens, *tokenizer_.unknown_id, casing);
    return absl::OkStatus();
  }

  absl::Status ReadSplitters(BytePairOptions& options) const {
    std::vector<Json> steps = StepsOf(json_, "pre_tokenizer", "pretokenizers");
    if (steps.empty() || steps.size() > 16) {
      return Unsupported("BPE without the pre_tokenizer \"ByteLevel\"");
    }
    if (steps.back().at("type") != "ByteLevel") {
      return UnsupportedStep("pre_tokenizer", steps.back());
    }
    options.add_space = ValueOr(steps.back(), "add_prefix_space", true);
    options.split_words = ValueOr(steps.back(), "use_regex", true);
    steps.pop_back();
    for (const Json& step : steps) {
      std::string pattern;
      if (step.at("type") == "Digits") {
        pattern = ValueOr(step, "individual_digits", false) ? R"(\p{N})"
                                                            : R"(\p{N}+)";
      } else if (step["type"] == "Split" &&
                 step.at("pattern").contains("Regex")) {
        RETURN_IF_ERROR(Require(step, "behavior", "Isolated"));
        pattern = step["pattern"]["Regex"];
      } else {
        return UnsupportedStep("pre_tokenizer", step);
      }
      auto splitter = Splitter::Compile(pattern);
      if (!splitter.ok()) return Unsupported("the pattern " + Quote(pattern));
      options.splitters.push_back(*std::move(splitter));
    }
    return absl::OkStatus();
  }

  absl::Status ReadBytePairs() {
    BytePairOptions options{
        .whole_words = ValueOr(model_, "ignore_merges", false),
        .unknown_id = tokenizer_.unknown_id};
    const std::vector<Json> splitters =
        StepsOf(json_, "pre_tokenizer", "pretokenizers");
    const bool metaspace = splitters.empty()
                               ? ValueOr(model_, "byte_fallback", false)
                               : splitters.back().at("type") == "Metaspace";
    if (metaspace) {
      options.characters = Unknown();
      options.fuses_unknown = ValueOr(model_, "fuse_unk", false);
    } else {
      for (const Json& step : StepsOf(json_, "normalizer", "normalizers")) {
        if (step.at("type") != "NFC") {
          return UnsupportedStep("normalizer", step);
        }
        options.compose = true;
      }
      RETURN_IF_ERROR(ReadSplitters(options));
      RETURN_IF_ERROR(Require(model_, "byte_fallback", false));
    }
    RETURN_IF_ERROR(Require(model_, "dropout", 0));
    RETURN_IF_ERROR(Require(model_, "continuing_subword_prefix", ""));
    RETURN_IF_ERROR(Require(model_, "end_of_word_suffix", ""));
    Merges merges;
    for (const Json& merge : model_.at("merges")) {
      if (merge.is_string()) {
        merges.emplace_back() = absl::StrSplit(merge.get<std::string>(), ' ');
      } else {
        merges.emplace_back(merge.at(0), merge.at(1));
      }
    }
    auto model = MakeBytePairs(tokenizer_.tokens, merges, std::move(options));
    if (!model.ok()) return Unsupported(model.status().message());
    if (metaspace) return UseMetaspace(*std::move(model));
    tokenizer_.model = *std::move(model);
    return absl::OkStatus();
  }

  // The special tokens before, between and after the texts of a template.
  static std::vector<Ids> GapsOf(const Json& step, const char* key) {
    std::vector<Ids> gaps(1);
    for (const Json& piece : step.at(key)) {
      if (piece.contains("Sequence")) {
        gaps.emplace_back();
        continue;
      }
      const Ids ids =
          step.at("special_tokens")
              .at(piece.at("SpecialToken").at("id").get<std::string>())
              .at("ids");
      gaps.back().insert(gaps.back().end(), ids.begin(), ids.end());
    }
    return gaps;
  }

  absl::Status ReadFrame(const Json& step) {
    Frame& frame = tokenizer_.frame;
    if (step.at("type") == "ByteLevel") return absl::OkStatus();
    if (step["type"] == "BertProcessing" ||
        step["type"] == "RobertaProcessing") {
      const Ids separator = {step.at("sep").at(1).get<int32_t>()};
      frame = {{step.at("cls").at(1).get<int32_t>()},
               separator,
               separator,
               separator,
               1};
      if (step["type"] == "RobertaProcessing") {
        frame.between.push_back(separator[0]);
        frame.between_of_first = -1;
      }
    } else if (step["type"] == "TemplateProcessing") {
      const std::vector<Ids> single = GapsOf(step, "single");
      const std::vector<Ids> pair = GapsOf(step, "pair");
      if (single.size() != 2 || pair.size() != 3) {
        return UnsupportedStep("post_processor", step);
      }
      frame = {single[0], single[1], pair[1], pair[2]};
      const Json& pieces = step["pair"];
      const auto typed = std::ranges::find_if(pieces, [](const Json& piece) {
        return piece.front().at("type_id") != 0;
      });
      if (typed != pieces.end()) {
        frame.between_of_first = static_cast<int>(std::clamp<int64_t>(
            typed - pieces.begin() - std::ssize(pair[0]) - 1, 0,
            std::ssize(pair[1])));
      }
    } else {
      return UnsupportedStep("post_processor", step);
    }
    for (const Ids* part :
         {&frame.before, &frame.after, &frame.between, &frame.after_second}) {
      if (std::ranges::any_of(*part, [&](int32_t id) {
            return id < 0 || id >= std::ssize(tokenizer_.tokens);
          })) {
        return Unsupported(
            "a post_processor with a token that is not in the vocabulary");
      }
    }
    // The least max_length leaves one more.
    if (frame.before.size() +
            std::max(frame.after.size(),
                     frame.between.size() + frame.after_second.size()) >
        4) {
      return Unsupported("a post_processor that adds more than four tokens");
    }
    return absl::OkStatus();
  }

  std::string_view name_;
  const Json& json_;
  const Json& model_;
  Tokenizer tokenizer_;
};

}  // namespace

absl::StatusOr<Tokenizer> ReadTokenizerJson(std::string_view name,
                                            std::string_view text) {
  return ReadJson(name, text, [&](const Json& json) {
    return JsonReader(name, json).Read();
  });
}

std::string BuildTokenizerJson(const WordCounts& words, int size,
                               bool encoder) {
  // The first three have RoBERTa's ids.
  Vocabulary start = {"<s>", "<pad>", "</s>", "<mask>"};
  Json added = Json::array();
  for (const std::string& token : start) {
    added.push_back({{"id", added.size()},
                     {"content", token},
                     {"special", true},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", false},
                     {"normalized", false}});
  }
  for (int byte = 0; byte < 256; ++byte) {
    start.push_back(ToByteAlphabet(std::string(1, static_cast<char>(byte))));
  }
  const auto [tokens, merges] = BuildBytePairs(words, start, size);
  Json vocabulary = Json::object();
  for (size_t id = 0; id < tokens.size(); ++id) vocabulary[tokens[id]] = id;
  Json pairs = Json::array();
  for (const auto& [left, right] : merges) {
    pairs.push_back(Json::array({left, right}));
  }

  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", false},
                           {"trim_offsets", true},
                           {"use_regex", true}};
  const Json frame = Json::parse(
      encoder
          ? R"({"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2],
                    "trim_offsets": true, "add_prefix_space": false})"
          : R"({"type": "TemplateProcessing",
                    "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}},
                               {"Sequence": {"id": "A", "type_id": 0}}],
                    "pair": [{"SpecialToken": {"id": "<s>", "type_id": 0}},
                             {"Sequence": {"id": "A", "type_id": 0}},
                             {"Sequence": {"id": "B", "type_id": 0}}],
                    "special_tokens":
                        {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}})");
  const Json json = {
      {"version", "1.0"},
      {"added_tokens", added},
      {"pre_tokenizer", byte_level},
      {"post_processor", frame},
      {"decoder", byte_level},
      {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", pairs}}}};
  return json.dump() + "\n";
}

}  // namespace rankfold
