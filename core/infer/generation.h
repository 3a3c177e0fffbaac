#ifndef RANKFOLD_CORE_INFER_GENERATION_H_
#define RANKFOLD_CORE_INFER_GENERATION_H_

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/data/corpus.h"
#include "core/infer/network.h"

namespace rankfold {

// Continues each evaluation row with its likeliest tokens, and writes a line of
// JSON for it.
absl::Status WriteAnswers(
    Network& network, const Corpus& corpus,
    absl::FunctionRef<absl::Status(std::string_view)> write,
    absl::FunctionRef<void()> after_token);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_INFER_GENERATION_H_
