#ifndef RANKFOLD_CORE_IO_EXPORT_H_
#define RANKFOLD_CORE_IO_EXPORT_H_

#include <filesystem>

#include "absl/status/status.h"
#include "core/layers/parameters.h"
#include "core/schema/model_size.h"
#include "core/schema/weight_formats.h"
#include "rankfold/internal/corpus.pb.h"

namespace rankfold {

absl::Status WriteSafetensors(
    const NamedTensors& tensors, const std::filesystem::path& path,
    WeightFormat format = v1::OutputSpec::WEIGHTS_FP32);

// The tokenizer's files, or preprocessing.json.
absl::Status WritePreprocessing(const v1::Plan& plan,
                                const internal::CorpusInfo& corpus,
                                const std::filesystem::path& directory);

// Writes model.safetensors, config.json, and the tokenizer or preprocessing.
// `tensors` are what a method exports. Fails unless they have exactly the
// plan's shapes at some ranks, so the file always has the reported size.
absl::Status ExportModel(const v1::Plan& plan, NamedTensors tensors,
                         const internal::CorpusInfo& corpus,
                         const std::filesystem::path& directory);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_IO_EXPORT_H_
