#ifndef RANKFOLD_CORE_IO_EXPORT_H_
#define RANKFOLD_CORE_IO_EXPORT_H_

#include <filesystem>

#include "absl/status/status.h"
#include "core/methods/method.h"
#include "rankfold/internal/corpus.pb.h"

namespace rankfold {

absl::Status WriteSafetensors(const NamedTensors& tensors,
                              const std::filesystem::path& path);

// Writes model.safetensors, config.json, and the tokenizer or preprocessing.
// Fails unless `tensors` have exactly the shapes that `ranks` imply, so the
// file always has the reported size.
absl::Status ExportModel(const v1::Plan& plan, const LayerRanks& ranks,
                         const NamedTensors& tensors,
                         const internal::CorpusInfo& corpus,
                         const std::filesystem::path& directory);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_IO_EXPORT_H_
