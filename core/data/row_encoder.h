#ifndef RANKFOLD_CORE_DATA_ROW_ENCODER_H_
#define RANKFOLD_CORE_DATA_ROW_ENCODER_H_

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/data/corpus.h"
#include "core/data/row.h"
#include "core/plan/pretrained.h"
#include "rankfold/internal/corpus.pb.h"

namespace rankfold {

// Where each file that a spec names lies on this machine.
using InputPaths = std::map<std::string, std::filesystem::path>;

struct EncodedRow {
  std::vector<int32_t> tokens;
  // Their `begin` counts from this row's first token. A long text makes
  // several.
  std::vector<Example> examples;
  int64_t unknown = 0;
  bool truncated = false;
};

// Rows come in the order of their file.
using RowEncoder = std::function<absl::StatusOr<EncodedRow>(const Row&)>;

// What an encoder is made from.
struct EncoderSources {
  const v1::JobSpec& spec;
  const InputPaths& paths;
  // May be null.
  const Pretrained* pretrained;
  // Visits the rows that are not held out, for an encoder that learns from
  // them.
  std::function<absl::Status(RowVisitor)> training_rows;
};

// Both describe themselves in `info`: their files, ids and sizes.
absl::StatusOr<RowEncoder> MakeTextEncoder(const EncoderSources& sources,
                                           internal::CorpusInfo& info);
absl::StatusOr<RowEncoder> MakeFeatureEncoder(const EncoderSources& sources,
                                              internal::CorpusInfo& info);

// Gives `data` the columns that a pretrained DLRM was trained on.
absl::Status InheritFeatureColumns(const Pretrained& pretrained,
                                   v1::DataSpec& data);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_ROW_ENCODER_H_
