#ifndef RANKFOLD_CORE_TASKS_CLICK_PREDICTION_FEATURE_ENCODER_H_
#define RANKFOLD_CORE_TASKS_CLICK_PREDICTION_FEATURE_ENCODER_H_

#include "absl/status/statusor.h"
#include "core/data/task_data.h"

namespace rankfold {

// A row's tokens are its categories' ids, then the bits of its scaled numbers.
// `info` gets preprocessing.json and the tables' sizes.
absl::StatusOr<RowEncoder> MakeFeatureEncoder(const EncoderSources& sources,
                                              internal::CorpusInfo& info);

// Gives `data` the columns that a pretrained model was trained on.
absl::Status InheritFeatureColumns(const Pretrained& pretrained,
                                   v1::DataSpec& data);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_CLICK_PREDICTION_FEATURE_ENCODER_H_
