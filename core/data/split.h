#ifndef RANKFOLD_CORE_DATA_SPLIT_H_
#define RANKFOLD_CORE_DATA_SPLIT_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/data/disk_array.h"
#include "core/data/line_reader.h"
#include "core/data/row.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// Which rows of the training file are held out. It is decided before any
// tokenizer is built, so that this learns nothing from them.
class Split {
 public:
  // Reads the file once.
  static absl::StatusOr<Split> Decide(const v1::JobSpec& spec, RowFormat format,
                                      const InputFile& file,
                                      const Scratch& scratch);

  bool empty() const { return rows_.empty(); }

  // `row` counts the rows that are not skipped, from 0.
  bool IsHeldOut(int64_t row) const { return rows_[row].held_out != 0; }

  // The classes of the rows that are trained on: whole numbers by value, then
  // the rest.
  const std::vector<std::string>& labels() const { return labels_; }

 private:
  struct Entry {
    uint64_t key;
    int32_t row;
    int16_t label;
    int16_t held_out;
  };

  explicit Split(DiskArray<Entry> storage) : storage_(std::move(storage)) {}

  void HoldOutEachLabel(double share);

  DiskArray<Entry> storage_;
  std::span<Entry> rows_;
  std::vector<std::string> labels_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_SPLIT_H_
