#ifndef RANKFOLD_CORE_DATA_TASK_DATA_H_
#define RANKFOLD_CORE_DATA_TASK_DATA_H_

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/data/batches.h"
#include "core/data/corpus.h"
#include "core/data/packed_batch.h"
#include "core/data/row.h"
#include "core/pretrained/pretrained.h"
#include "rankfold/internal/corpus.pb.h"

namespace rankfold {

// Where each file that a spec names lies on this machine, or else its shards.
using InputPaths = std::map<std::string, std::filesystem::path>;

struct EncodedRow {
  std::vector<int32_t> tokens;
  // Their `begin` counts from this row's first token. A long text makes
  // several.
  std::vector<Example> examples;
  // How many tokens after each example are its targets.
  int lookahead = 0;
  // For a row that is one example: its targets other than a class, of any
  // number. See Corpus::TargetsOf.
  std::vector<int32_t> targets;
  int64_t unknown = 0;
  // If it was cut: its tokens before that.
  int uncut_length = 0;
  // If it has several labels or tags: their places among the model's.
  std::vector<int32_t> classes;
  // If each word has an answer: their number.
  int64_t words = 0;
};

// Rows come in the order of their file. In a file to score, they have no label.
using RowEncoder = std::function<absl::StatusOr<EncodedRow>(const Row&)>;

// What an encoder is made from.
struct EncoderSources {
  const v1::JobSpec& spec;
  const InputPaths& paths;
  // May be null.
  const Pretrained* pretrained;
  // The classes of the labelled file. If the job trains: a way to visit the
  // rows that are not held out. Unlabelled ones come last.
  std::vector<std::string> training_classes;
  std::function<absl::Status(RowVisitor)> training_rows;
};

// What reading and batching need of a task.
class TaskData {
 public:
  virtual ~TaskData() = default;

  virtual RowFormat row_format() const = 0;

  // Gives `data` the columns that only the model's files can name.
  virtual absl::Status InheritColumns(const Pretrained& model,
                                      v1::DataSpec& data) const {
    return absl::OkStatus();
  }

  // Describes the encoder in `info`: its files, ids, labels and sizes.
  virtual absl::StatusOr<RowEncoder> MakeEncoder(
      const EncoderSources& sources, internal::CorpusInfo& info) const = 0;

  // The rows of logits that it makes, where a teacher may answer them.
  virtual int64_t AnswersIn(const Corpus& corpus,
                            const Example& example) const {
    return 1;
  }

  // There is at least one example. Every batch of a job has the same fields.
  virtual PackedBatch Pack(const Corpus& corpus,
                           std::span<const Example> examples,
                           BatchSeed seed) const = 0;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_TASK_DATA_H_
