#ifndef RANKFOLD_CORE_DATA_CORPUS_H_
#define RANKFOLD_CORE_DATA_CORPUS_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "core/data/packed_batch.h"
#include "rankfold/internal/corpus.pb.h"

namespace rankfold {

// What a model sees at once: a row, or a part of a long text.
struct Example {
  // Of its tokens. For a row to score that could be cut: 1 if it was, else 0.
  uint64_t hash;
  // Its place in Corpus::tokens. Its targets, if it has any besides a class,
  // follow its tokens there.
  int64_t begin;
  int32_t length;
  // The number of tokens of type 0 or, in a prompt, of those before the mask.
  int32_t first_length;
  // Its class. For other targets, a digest that orders rows with equal tokens.
  int32_t label;
  // The line on which its row starts.
  int32_t line;
};

// Tokenised rows. For training, their order depends on their content alone, so
// a file trains the same model however it is sorted. For scoring, it is the
// file's.
struct Corpus {
  std::span<const int32_t> TokensOf(const Example& example) const {
    return tokens.subspan(example.begin, example.length);
  }
  // The task knows how many there are. A real one is the bits of a float.
  std::span<const int32_t> TargetsOf(const Example& example,
                                     size_t count) const {
    return tokens.subspan(example.begin + example.length, count);
  }

  std::span<const Example> LabelledRows() const {
    return train.first(train.size() - info.summary().unlabelled_rows());
  }

  std::span<const Example> UnseenRows() const {
    return eval.first(eval.size() - info.summary().overlap_rows());
  }

  std::span<const int32_t> tokens;
  // Any unlabelled rows come last.
  std::span<const Example> train;
  // Any that are also training rows come last.
  std::span<const Example> eval;
  internal::CorpusInfo info;
  // Whatever the spans point into.
  std::shared_ptr<const void> storage;
  // If set, adds fields to each training batch, such as a teacher's answers.
  std::function<void(std::span<const Example>, PackedBatch&)> add_targets;
  // See `DataSummary.selection_rows`. In the file, they end the evaluation
  // rows.
  std::span<const Example> selection;
};

// A corpus's file has the tokens, padded to 8 bytes, the training and
// evaluation examples, the CorpusInfo, and this.
struct CorpusFooter {
  static constexpr int64_t kFormatVersion = 1;

  int64_t tokens, train, eval, info_bytes;
  int64_t format_version = kFormatVersion;
};

// Maps a file that BuildCorpus wrote.
absl::StatusOr<Corpus> OpenCorpus(const std::filesystem::path& path);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_CORPUS_H_
