#include "core/data/corpus.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <tuple>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/hash.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/batches.h"
#include "core/data/label_warnings.h"
#include "core/data/labelled_rows.h"
#include "core/data/wordpiece.h"
#include "core/data/words.h"

namespace rankfold {
namespace {

constexpr size_t kMaxLabels = 4096;
constexpr size_t kMaxLabelBytes = 200;
constexpr size_t kMaxRows = 20'000'000;
constexpr size_t kMaxTokens = 500'000'000;
constexpr size_t kMaxDistinctWords = 2'000'000;

uint64_t HashRow(const LabelledRow& row) {
  uint64_t hash = HashText(row.label);
  for (const std::string& text : row.texts) {
    hash = Combine(hash, HashText(text));
  }
  return hash;
}

// Whole numbers come first, by value.
auto LabelOrder(const std::string& label) {
  int64_t number = 0;
  const bool is_number = absl::SimpleAtoi(label, &number);
  return std::tuple(!is_number, is_number ? number : 0, label);
}

// Moves a share of each label's rows to `eval`. Equal rows sort together, so
// repeats do not leak from one split into the other, except at the cut.
void HoldOut(const v1::JobSpec& spec, Corpus& corpus) {
  std::vector<Example> all = std::exchange(corpus.train, {});
  std::ranges::sort(all, {}, [&](const Example& example) {
    return std::pair(example.label,
                     Combine(spec.training().seed(), example.hash));
  });
  for (auto begin = all.begin(); begin != all.end();) {
    const auto end = std::ranges::upper_bound(begin, all.end(), begin->label,
                                              {}, &Example::label);
    const int64_t rows = end - begin;
    const int64_t share =
        std::llround(spec.data().holdout() * static_cast<double>(rows));
    const auto cut = begin + std::min(std::max<int64_t>(share, 1), rows - 1);
    corpus.eval.insert(corpus.eval.end(), begin, cut);
    corpus.train.insert(corpus.train.end(), cut, end);
    begin = end;
  }
}

class CorpusLoader {
 public:
  // With no `tokenizer`, the examples have only their hashes and labels.
  CorpusLoader(const v1::JobSpec& spec, const InputPaths& paths,
               const WordPiece* tokenizer)
      : spec_(spec), paths_(paths), tokenizer_(tokenizer) {}

  absl::StatusOr<Corpus> Load() && {
    const v1::DataSpec& data = spec_.data();
    RETURN_IF_ERROR(Read(data.train(), corpus_.train));
    if (labels_.size() < 2) {
      return DataError(data.train(),
                       absl::StrCat("every row has the label ",
                                    Quote(labels_.begin()->first),
                                    "; add rows of another class, or check "
                                    "data.label_column"));
    }
    SortLabels();
    if (data.eval().empty()) {
      HoldOut(spec_, corpus_);
    } else {
      RETURN_IF_ERROR(Read(data.eval(), corpus_.eval));
    }
    if (corpus_.eval.empty()) {
      return DataError(data.train(),
                       "no label has two rows, so none can be held out; add "
                       "rows, set data.eval, or check data.label_column");
    }
    std::ranges::sort(corpus_.train, {}, &Example::hash);
    std::ranges::sort(corpus_.eval, {}, &Example::hash);
    return std::move(corpus_);
  }

 private:
  absl::Status Read(const std::string& name, std::vector<Example>& examples) {
    ASSIGN_OR_RETURN(const ReadReport report,
                     ForEachLabelledRow(spec_.data(), {name, paths_.at(name)},
                                        [&](const LabelledRow& row) {
                                          return Add(row, examples);
                                        }));
    corpus_.summary.set_skipped_rows(corpus_.summary.skipped_rows() +
                                     report.skipped);
    if (!report.warning.empty()) corpus_.warnings.push_back(report.warning);
    if (!examples.empty()) return absl::OkStatus();
    return DataError(name,
                     "has no row with both a text and a label; add some, or "
                     "check data.label_column and data.text_columns");
  }

  absl::Status Add(const LabelledRow& row, std::vector<Example>& examples) {
    if (examples.size() >= kMaxRows || corpus_.tokens.size() >= kMaxTokens) {
      return absl::OutOfRangeError(
          "a job holds at most 20 million rows in a file and 500 million "
          "tokens; use fewer rows or a lower data.max_length");
    }
    Example example{.hash = HashRow(row), .begin = std::ssize(corpus_.tokens)};
    ASSIGN_OR_RETURN(example.label, LabelId(row.label));
    if (tokenizer_ != nullptr) {
      const Encoding encoding =
          tokenizer_->Encode(row.texts, spec_.data().max_length());
      example.length = static_cast<int32_t>(encoding.ids.size());
      example.first_length = encoding.first_length;
      corpus_.tokens.insert(corpus_.tokens.end(), encoding.ids.begin(),
                            encoding.ids.end());
      corpus_.summary.set_truncated_rows(corpus_.summary.truncated_rows() +
                                         (encoding.truncated ? 1 : 0));
    }
    examples.push_back(example);
    return absl::OkStatus();
  }

  absl::StatusOr<int32_t> LabelId(const std::string& label) {
    if (const auto found = labels_.find(label); found != labels_.end()) {
      return found->second;
    }
    if (const auto& known = corpus_.summary.labels(); !known.empty()) {
      return absl::NotFoundError(
          absl::StrCat("no training row has the label ", Quote(label), "; ",
                       Suggest(label, {known.begin(), known.end()})));
    }
    if (labels_.size() == kMaxLabels || label.size() > kMaxLabelBytes) {
      return absl::OutOfRangeError(absl::StrCat(
          "the label ", Quote(label), " is past the limit of ", kMaxLabels,
          " labels of ", kMaxLabelBytes, " bytes; check data.label_column"));
    }
    return labels_.emplace(label, labels_.size()).first->second;
  }

  void SortLabels() {
    std::vector<std::string> names;
    names.reserve(labels_.size());
    for (const auto& [name, id] : labels_) names.push_back(name);
    std::ranges::sort(names, {}, LabelOrder);
    std::vector<int32_t> new_ids(names.size());
    for (const std::string& name : names) {
      const int32_t id = corpus_.summary.labels_size();
      new_ids[std::exchange(labels_[name], id)] = id;
      corpus_.summary.add_labels(name);
    }
    for (Example& example : corpus_.train) {
      example.label = new_ids[example.label];
    }
  }

  const v1::JobSpec& spec_;
  const InputPaths& paths_;
  const WordPiece* tokenizer_;
  absl::flat_hash_map<std::string, int32_t> labels_;
  Corpus corpus_;
};

absl::StatusOr<WordCounts> CountTrainingWords(const v1::JobSpec& spec,
                                              const InputPaths& paths) {
  const v1::DataSpec& data = spec.data();
  ASSIGN_OR_RETURN(const Corpus rows,
                   CorpusLoader(spec, paths, nullptr).Load());
  WordCounts counts;
  const auto count = [&](std::string_view word) {
    if (counts.size() < kMaxDistinctWords || counts.contains(word)) {
      ++counts[word];
    }
  };
  const auto visit = [&](const LabelledRow& row) {
    if (std::ranges::binary_search(rows.train, HashRow(row), {},
                                   &Example::hash)) {
      for (const auto& text : row.texts) {
        ForEachWord(text, data.lowercase(), count);
      }
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(
      ForEachLabelledRow(data, {data.train(), paths.at(data.train())}, visit)
          .status());
  return counts;
}

}  // namespace

absl::StatusOr<ResolvedData> ResolveData(const v1::JobSpec& spec,
                                         const InputPaths& paths) {
  v1::JobSpec resolved = spec;
  v1::DataSpec& data = *resolved.mutable_data();
  ASSIGN_OR_RETURN(data,
                   DetectColumns(data, {data.train(), paths.at(data.train())}));
  Vocabulary vocabulary;
  if (!data.tokenizer().empty()) {
    ASSIGN_OR_RETURN(vocabulary, ReadVocabulary({data.tokenizer(),
                                                 paths.at(data.tokenizer())}));
  }
  if (!data.has_lowercase()) data.set_lowercase(!IsCased(vocabulary));
  if (vocabulary.empty()) {
    ASSIGN_OR_RETURN(const WordCounts words,
                     CountTrainingWords(resolved, paths));
    vocabulary = BuildVocabulary(words, data.vocabulary_size());
  }
  return ResolvedData{std::move(data), std::move(vocabulary)};
}

absl::StatusOr<Corpus> LoadCorpus(const v1::JobSpec& spec,
                                  const InputPaths& paths,
                                  const Vocabulary& vocabulary) {
  const WordPiece tokenizer(vocabulary, spec.data().lowercase());
  ASSIGN_OR_RETURN(Corpus corpus, CorpusLoader(spec, paths, &tokenizer).Load());
  v1::DataSummary& summary = corpus.summary;
  summary.set_train_rows(std::ssize(corpus.train));
  summary.set_eval_rows(std::ssize(corpus.eval));
  summary.set_train_tokens(CountTokens(corpus.train));
  summary.set_eval_tokens(CountTokens(corpus.eval));
  summary.set_vocabulary_size(static_cast<int>(vocabulary.size()));
  summary.set_unknown_tokens(
      std::ranges::count(corpus.tokens, tokenizer.unknown_id()));
  std::ranges::move(LabelWarnings(corpus), std::back_inserter(corpus.warnings));
  summary.set_batch_tokens(LargestBatch(corpus, spec.training()));
  return corpus;
}

}  // namespace rankfold
