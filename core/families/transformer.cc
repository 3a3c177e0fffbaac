#include "core/families/transformer.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace rankfold {
namespace {

// How the names of transformers' classes end.
constexpr std::array<std::pair<HeadKind, std::string_view>, 4> kClassSuffixes =
    {{{HeadKind::kMaskedLm, "ForMaskedLM"},
      {HeadKind::kCausalLm, "ForCausalLM"},
      {HeadKind::kToken, "ForTokenClassification"},
      {HeadKind::kSequence, "ForSequenceClassification"}}};

// Some models list several ids that end a text.
std::optional<int> IdOf(const Json& json, const char* key) {
  if (!json.contains(key) || json[key].is_null()) return std::nullopt;
  return (json[key].is_array() ? json[key].at(0) : json[key]).get<int>();
}

}  // namespace

std::vector<std::string_view> TransformerKeys(
    std::initializer_list<std::string_view> more) {
  std::vector<std::string_view> keys = {"blocks", "heads", "feed_forward",
                                        "positions", "dropout"};
  keys.insert(keys.end(), more);
  return keys;
}

void ResolveTransformer(const Preset& preset, v1::JobSpec& spec,
                        SpecChecks& checks) {
  v1::ModelSpec& model = *spec.mutable_model();
  const int max_length = spec.data().max_length();
  SET_DEFAULT(model, blocks, preset.blocks);
  SET_DEFAULT(model, heads, preset.heads);
  SET_DEFAULT(model, feed_forward, preset.feed_forward);
  SET_DEFAULT(model, dropout, preset.dropout);
  checks.Whole("model.blocks", model.blocks(), 1, 128);
  checks.Whole("model.heads", model.heads(), 1, 256);
  checks.Whole("model.feed_forward", model.feed_forward(), 1, 65536);
  checks.Real("model.dropout", model.dropout(), 0, 0.9);
  if (model.pretrained().empty()) {
    SET_DEFAULT(model, positions, std::max(preset.positions, max_length));
    checks.Whole("model.positions", model.positions(), max_length, 65536);
  } else if (model.has_positions()) {
    checks.Whole("data.max_length", max_length, 5, model.positions());
  }
  if (model.has_norm_epsilon()) {
    checks.Real("model.norm_epsilon", model.norm_epsilon(), 1e-30, 1);
  }
  checks.Divides("model.heads", model.heads(), "model.width", model.width());
}

void CheckRotaryPositions(const v1::ModelSpec& model, SpecChecks& checks) {
  checks.Real("model.rope_theta", model.rope_theta(), 1, 1e12);
  checks.RefuseIf(model.heads() > 0 && model.width() / model.heads() % 2 != 0,
                  "model.heads",
                  "rotary positions need an even width for each head; choose "
                  "another number");
}

Head::Readout CausalReadout(const HeadSpec& head) {
  return head.chosen_tokens ? Head::Readout::kTargetTokens
                            : Head::Readout::kEveryToken;
}

absl::Status ReadTransformer(const ConfigFile& file, const SizeKeys& keys,
                             StoredConfig& config) {
  const Json& json = file.json();
  v1::ModelSpec& model = *config.spec.mutable_model();
  model.set_width(json.at(keys.width));
  model.set_blocks(json.at(keys.blocks));
  model.set_heads(json.at(keys.heads));
  model.set_feed_forward(json.at(keys.feed_forward));
  model.set_positions(json.at(keys.positions));
  config.vocabulary_size = json.at("vocab_size");
  if (config.vocabulary_size < 1 || config.vocabulary_size > 1'000'000) {
    return file.Unsupported("vocab_size", "1 to 1000000");
  }
  config.tokens = {IdOf(json, "pad_token_id"), IdOf(json, "bos_token_id"),
                   IdOf(json, "eos_token_id")};
  const std::string classes =
      ValueOr(json, "architectures", Json::array()).dump();
  for (const auto& [kind, suffix] : kClassSuffixes) {
    if (absl::StrContains(classes, suffix)) config.head = HeadSpec{kind};
  }
  return absl::OkStatus();
}

OrderedJson WriteTransformer(const v1::Plan& plan, const SizeKeys& keys,
                             std::string_view class_name, HeadKind head,
                             const SpecialTokens& tokens) {
  const v1::ModelSpec& model = plan.spec().model();
  const auto id = [](std::optional<int> token) {
    return token ? OrderedJson(*token) : OrderedJson();
  };
  const std::string_view suffix =
      std::ranges::find(kClassSuffixes, head,
                        &std::pair<HeadKind, std::string_view>::first)
          ->second;
  return {{keys.width, model.width()},
          {"vocab_size", plan.data().vocabulary_size()},
          {keys.blocks, model.blocks()},
          {keys.heads, model.heads()},
          {keys.feed_forward, model.feed_forward()},
          {keys.positions, model.positions()},
          {"pad_token_id", id(tokens.pad)},
          {"bos_token_id", id(tokens.begin)},
          {"eos_token_id", id(tokens.end)},
          // Without it, transformers takes a large tokenizer for a faulty one.
          {"transformers_version", "5.0.0"},
          {"architectures",
           OrderedJson::array({absl::StrCat(class_name, suffix)})}};
}

}  // namespace rankfold
