// Gives each word of a text a tag.

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/tags.h"
#include "core/tasks/common/classes.h"
#include "core/tasks/common/text.h"
#include "core/tasks/token_classification/window.h"
#include "core/tasks/token_classification/word_encoder.h"

namespace rankfold {
namespace {

using Tags = std::vector<std::string>;

// A tag that is a number stands for that one of `names`, if there is one.
Tags Named(Tags tags, const Tags& names) {
  for (std::string& tag : tags) {
    if (size_t number = 0;
        absl::SimpleAtoi(tag, &number) && number < names.size()) {
      tag = names[number];
    }
  }
  return tags;
}

// O, and both tags of each type.
Tags BioLabels(const Tags& tags) {
  std::set<std::string> types;
  for (const Entity& entity : EntitiesOf(tags)) types.insert(entity.type);
  Tags labels = {"O"};
  for (const std::string& type : types) {
    labels.insert(labels.end(), {BioTag('B', type), BioTag('I', type)});
  }
  return labels;
}

absl::Status CheckSpellings(const Tags& labels) {
  absl::flat_hash_map<std::string, std::string> first;
  for (const std::string& label : labels) {
    const std::string& known =
        first.emplace(absl::AsciiStrToLower(label), label).first->second;
    if (known == label) continue;
    return FieldError(
        "data.train",
        absl::StrCat("the tags ", Quote(known), " and ", Quote(label),
                     " differ only in case; spell each one way"),
        "INVALID_DATA");
  }
  return absl::OkStatus();
}

struct TagIds {
  absl::StatusOr<Ids> operator()(const Tags& given) const {
    const Tags named = Named(given, names);
    Ids places;
    for (const std::string& tag : entities ? AsBio(named) : named) {
      const auto found = ids.find(tag);
      if (found == ids.end()) {
        return absl::InvalidArgumentError(
            absl::StrCat("the model has no tag ", Quote(tag),
                         "; correct it, or train on rows that have it"));
      }
      places.push_back(found->second);
    }
    return places;
  }

  Tags names;
  bool entities;
  absl::flat_hash_map<std::string, int32_t> ids;
};

class TokenClassification : public Task {
 public:
  TokenClassification()
      : Task({.rows = {RowFormat::Inputs::kWords, RowFormat::Label::kTags},
              .keys = TextKeys(),
              .trains_head = true}) {}

  void Resolve(v1::JobSpec& spec, SpecChecks& checks) const override {
    ResolveText(row_format(), spec, checks);
    checks.RefuseIf(spec.data().text_columns_size() > 1, "data.text_columns",
                    "name one column");
    if (!Trains(spec)) return;
    v1::DataSpec& data = *spec.mutable_data();
    v1::TrainingSpec& training = *spec.mutable_training();
    // Tagged data sets are small, and capitals mark names.
    SET_DEFAULT(training, batch_size, 16);
    if (spec.model().pretrained().empty() && data.tokenizer().empty()) {
      SET_DEFAULT(data, lowercase, false);
    }
  }

  HeadSpec Head(const v1::DataSpec& data,
                const v1::DataSummary& summary) const override {
    return {HeadKind::kToken, summary.labels_size()};
  }

  void InheritSettings(const v1::DataSpec& trained,
                       v1::DataSpec& data) const override {
    // New training rows may number their tags in another way.
    if (data.labels().empty() && data.train().empty()) {
      *data.mutable_labels() = trained.labels();
    }
  }

  bool KeepsOutputLayer(const StoredConfig& stored,
                        const v1::Plan& plan) const override {
    return HasSameClasses(OutputsFor(*this, stored), plan);
  }

  absl::StatusOr<RowEncoder> MakeEncoder(
      const EncoderSources& sources,
      internal::CorpusInfo& info) const override {
    const v1::DataSpec& data = sources.spec.data();
    const Tags head = sources.pretrained == nullptr
                          ? Tags()
                          : OutputsFor(*this, sources.pretrained->config());
    TagIds tags{{data.labels().begin(), data.labels().end()}};
    const Tags seen = Named(sources.training_classes, tags.names);
    for (const std::string& tag : seen) {
      if (int number = 0; !absl::SimpleAtoi(tag, &number)) continue;
      return FieldError("data.labels",
                        absl::StrCat("the tag ", Quote(tag),
                                     " is a number with no name; list the "
                                     "tags' names, from that of 0"));
    }
    tags.entities =
        MarkEntities(seen) || (!Trains(sources.spec) && MarkEntities(head));
    const Tags needed = tags.entities ? BioLabels(seen) : seen;
    if (tags.entities && Trains(sources.spec)) {
      RETURN_IF_ERROR(CheckSpellings(needed));
    }
    ASSIGN_OR_RETURN(const Tags labels,
                     ChooseClasses(sources.spec, needed, head));
    RETURN_IF_ERROR(
        SetClasses(labels, std::numeric_limits<size_t>::max(), info));
    for (const std::string& label : labels) {
      tags.ids.emplace(label, tags.ids.size());
    }
    info.mutable_summary()->set_train_words(0);
    ASSIGN_OR_RETURN(Tokenizer tokenizer, PrepareTokenizer(sources, {}, info));
    return MakeWordEncoder(std::move(tokenizer), info.detected().max_length(),
                           !ReadsLabels(sources.spec), std::move(tags));
  }

  int64_t AnswersIn(const Corpus& corpus,
                    const Example& example) const override {
    return std::ssize(Window::Of(corpus, example).words);
  }

  PackedBatch Pack(const Corpus& corpus, std::span<const Example> examples,
                   BatchSeed seed) const override {
    PackedBatch batch = PackTokens(corpus, examples, seed);
    auto& places = batch.AddInput<PackedBatch::Ints>(field::kTargetTokens,
                                                     {.per_token = 1});
    auto& labels =
        batch.AddTarget<PackedBatch::Ints>(field::kLabels, {.per_token = 1});
    for (size_t row = 0; row < examples.size(); ++row) {
      for (const Window::Word& word : Window::Of(corpus, examples[row]).words) {
        places.push_back(batch.offsets()[row] + word.place);
        labels.push_back(word.tag);
      }
    }
    return batch;
  }
};

}  // namespace

const Task& TokenClassificationTask() {
  static const auto* const instance = new TokenClassification();
  return *instance;
}

}  // namespace rankfold
