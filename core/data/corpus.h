#ifndef RANKFOLD_CORE_DATA_CORPUS_H_
#define RANKFOLD_CORE_DATA_CORPUS_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/data/vocabulary.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// Where each file that a spec names lies on this machine.
using InputPaths = std::map<std::string, std::filesystem::path>;

struct Example {
  // Of the texts and the label.
  uint64_t hash;
  // Its place in Corpus::tokens.
  int64_t begin;
  int32_t length;
  // The number of tokens of type 0.
  int32_t first_length;
  int32_t label;
};

// Tokenised rows. Their order depends on their content alone, so a file trains
// the same model however it is sorted.
struct Corpus {
  std::vector<int32_t> tokens;
  std::vector<Example> train;
  std::vector<Example> eval;
  v1::DataSummary summary;
  // Sentences about rows and labels that may be mistakes.
  std::vector<std::string> warnings;
};

struct ResolvedData {
  // With its columns and `lowercase` filled in.
  v1::DataSpec data;
  Vocabulary vocabulary;
};

// Detects the columns, and reads the vocabulary or builds one from the rows
// that are not held out. `spec` has been through ResolveSpec.
absl::StatusOr<ResolvedData> ResolveData(const v1::JobSpec& spec,
                                         const InputPaths& paths);

// Reads and checks every row. `spec.data` has been through ResolveData.
absl::StatusOr<Corpus> LoadCorpus(const v1::JobSpec& spec,
                                  const InputPaths& paths,
                                  const Vocabulary& vocabulary);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_CORPUS_H_
