#ifndef RANKFOLD_CORE_IO_EXPORT_H_
#define RANKFOLD_CORE_IO_EXPORT_H_

#include <filesystem>

#include "absl/status/status.h"
#include "core/data/vocabulary.h"
#include "core/methods/method.h"

namespace rankfold {

// Writes model.safetensors, config.json, vocab.txt and tokenizer_config.json.
// Fails unless `tensors` have exactly the shapes that `ranks` imply, so the
// file always has the reported size.
absl::Status ExportModel(const v1::Plan& plan, const LayerRanks& ranks,
                         const NamedTensors& tensors,
                         const Vocabulary& vocabulary,
                         const std::filesystem::path& directory);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_IO_EXPORT_H_
