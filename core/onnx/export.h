#ifndef RANKFOLD_CORE_ONNX_EXPORT_H_
#define RANKFOLD_CORE_ONNX_EXPORT_H_

#include <filesystem>

#include "absl/status/status.h"
#include "core/pretrained/pretrained.h"
#include "rankfold/internal/corpus.pb.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// Writes model.onnx, config.json, and the tokenizer or preprocessing. The plan
// has been through MatchPretrained, and is of an encoder or a DLRM.
absl::Status ExportOnnx(const Pretrained& model, const v1::Plan& plan,
                        const internal::CorpusInfo& corpus,
                        const std::filesystem::path& directory);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_ONNX_EXPORT_H_
