#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/character_map.h"
#include "core/data/sentencepiece.h"
#include "core/data/splitter.h"

namespace rankfold {
namespace {

using Normaliser = std::function<std::string(std::string_view)>;

// Unicode's White_Space, for a character class.
constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";
// Each step may make a text several times as long.
constexpr size_t kMostNormalizers = 4;

absl::Status Refuse(const char* kind, const Json& step) {
  return absl::InvalidArgumentError(absl::StrCat(
      "the ", kind, " ", Quote(step.at("type").get<std::string>())));
}

absl::StatusOr<Normaliser> Replacing(std::string_view pattern,
                                     const std::string& content) {
  ASSIGN_OR_RETURN(const Splitter splitter, Splitter::Compile(pattern));
  return [splitter, content](std::string_view text) {
    std::string replaced;
    splitter.ForEachMatch(text, [&](std::string_view before, bool matched) {
      absl::StrAppend(&replaced, before, matched ? content : "");
    });
    return replaced;
  };
}

absl::StatusOr<Normaliser> ReadNormaliser(const Json& step) {
  const std::string type = step.at("type");
  if (type == "Precompiled") {
    if (auto map = CharacterMap::Decode(
            step.at("precompiled_charsmap").get_ref<const std::string&>())) {
      return [map = *std::move(map)](std::string_view text) {
        return map.Apply(text);
      };
    }
  } else if (type == "Prepend" && step.at("prepend") == kMetaspace) {
    return [](std::string_view text) {
      return absl::StrCat(text.empty() ? "" : kMetaspace, text);
    };
  } else if (type == "Strip") {
    const std::string run = absl::StrCat("[", kSpaces, "]++");
    return Replacing(
        absl::StrCat(
            ValueOr(step, "strip_left", true) ? "^" + run : "(*F)", "|",
            ValueOr(step, "strip_right", true) ? run + R"((*SKIP)\z)" : "(*F)"),
        "");
  } else if (type == "Replace" &&
             step.at("content").get<std::string>().size() <=
                 kMetaspace.size()) {
    const Json& pattern = step.at("pattern");
    return Replacing(pattern.contains("Regex")
                         ? pattern["Regex"].get<std::string>()
                         : R"(\Q)" + pattern.at("String").get<std::string>(),
                     step["content"]);
  }
  return Refuse("normalizer", step);
}

class MetaspaceModel : public SubwordModel {
 public:
  explicit MetaspaceModel(std::shared_ptr<const SubwordModel> words)
      : words_(std::move(words)) {}

  absl::Status Read(const std::vector<Json>& normalizers,
                    const std::vector<Json>& splitters) {
    if (normalizers.size() > kMostNormalizers) {
      return absl::InvalidArgumentError("more than four normalizers");
    }
    for (const Json& step : normalizers) {
      ASSIGN_OR_RETURN(normalisers_.emplace_back(), ReadNormaliser(step));
    }
    for (const Json& step : splitters) {
      if (step.at("type") == "WhitespaceSplit" && !marks_spaces_) {
        ASSIGN_OR_RETURN(spaces_,
                         Splitter::Compile(absl::StrCat("[", kSpaces, "]+")));
      } else if (step["type"] == "Metaspace" &&
                 step.at("replacement") == kMetaspace && !marks_spaces_) {
        marks_spaces_ = true;
        splits_ = ValueOr(step, "split", true);
        prepends_ = ValueOr<std::string>(
            step, "prepend_scheme",
            ValueOr(step, "add_prefix_space", true) ? "always" : "never");
      } else {
        return Refuse("pre_tokenizer", step);
      }
    }
    return absl::OkStatus();
  }

  void Append(std::string_view text, Ids& ids) const override {
    AppendText(text, /*first=*/true, ids);
  }
  void AppendLater(std::string_view text, Ids& ids) const override {
    AppendText(text, /*first=*/false, ids);
  }

  std::string Normalise(std::string_view text) const override {
    std::string normal(text);
    for (const Normaliser& step : normalisers_) normal = step(normal);
    return normal;
  }

 private:
  void AppendText(std::string_view text, bool first, Ids& ids) const {
    const std::string normal = Normalise(text);
    if (!spaces_) return AppendPart(normal, first, ids);
    spaces_->ForEachMatch(normal, [&](std::string_view part, bool) {
      AppendPart(part, first && part.data() == normal.data(), ids);
    });
  }

  void AppendPart(std::string_view part, bool first, Ids& ids) const {
    if (part.empty()) return;
    if (!marks_spaces_) return words_->Append(part, ids);
    std::string marked = absl::StrReplaceAll(part, {{" ", kMetaspace}});
    if (!marked.starts_with(kMetaspace) &&
        (prepends_ == "always" || (first && prepends_ == "first"))) {
      marked.insert(0, kMetaspace);
    }
    for (std::string_view rest = marked; !rest.empty();) {
      const std::string_view word =
          rest.substr(0, splits_ ? rest.find(kMetaspace, 1) : rest.size());
      words_->Append(word, ids);
      rest.remove_prefix(word.size());
    }
  }

  std::shared_ptr<const SubwordModel> words_;
  std::vector<Normaliser> normalisers_;
  std::optional<Splitter> spaces_;
  bool marks_spaces_ = false;
  bool splits_ = false;
  std::string prepends_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const SubwordModel>> WithMetaspace(
    const std::vector<Json>& normalizers, const std::vector<Json>& splitters,
    std::shared_ptr<const SubwordModel> words) {
  auto model = std::make_shared<MetaspaceModel>(std::move(words));
  RETURN_IF_ERROR(model->Read(normalizers, splitters));
  return model;
}

}  // namespace rankfold
