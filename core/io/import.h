#ifndef RANKFOLD_CORE_IO_IMPORT_H_
#define RANKFOLD_CORE_IO_IMPORT_H_

#include <functional>
#include <span>

#include "core/layers/parameters.h"
#include "core/layers/weighted_decomposition.h"
#include "core/pretrained/pretrained.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

struct ImportOptions {
  // If the vocabulary is trimmed: each token's id in the pretrained model.
  std::span<const int32_t> original_ids;
  // If set, it weights each decomposition. It is asked in the layers' order.
  std::function<LayerStatistics(const v1::LayerPlan&)> statistics;
};

// Gives the parameters a pretrained model's values, in the plan's formats. The
// plan has been through MatchPretrained.
absl::StatusOr<v1::WarmStart> ImportModel(const Pretrained& model,
                                          const v1::Plan& plan,
                                          const Parameters& parameters,
                                          const ImportOptions& options = {});

// The model that ExportModel wrote there. Its weights are mapped, so it
// outlives the files. An adapter needs its `base`.
absl::StatusOr<Pretrained> OpenExported(const std::filesystem::path& directory,
                                        const Pretrained::Files& base = {});

}  // namespace rankfold

#endif  // RANKFOLD_CORE_IO_IMPORT_H_
