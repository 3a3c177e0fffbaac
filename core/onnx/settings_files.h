#ifndef RANKFOLD_CORE_ONNX_SETTINGS_FILES_H_
#define RANKFOLD_CORE_ONNX_SETTINGS_FILES_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "rankfold/internal/corpus.pb.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// Writes the files beside model.onnx, as Optimum, transformers.js and
// `tokenizers` need them. `inputs` names the graph's.
absl::Status WriteSettingsFiles(const v1::Plan& plan,
                                const internal::CorpusInfo& corpus,
                                const std::vector<std::string>& inputs,
                                const std::filesystem::path& directory);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_ONNX_SETTINGS_FILES_H_
