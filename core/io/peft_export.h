#ifndef RANKFOLD_CORE_IO_PEFT_EXPORT_H_
#define RANKFOLD_CORE_IO_PEFT_EXPORT_H_

#include <filesystem>

#include "absl/status/status.h"
#include "core/pretrained/pretrained.h"
#include "rankfold/internal/corpus.pb.h"

namespace rankfold {

// Writes an adapter as PEFT's `save_pretrained` would, with its tokenizer.
absl::Status ExportPeft(const Pretrained& adapter, const v1::Plan& plan,
                        const internal::CorpusInfo& corpus,
                        const std::filesystem::path& directory);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_IO_PEFT_EXPORT_H_
