#include "core/data/split.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <tuple>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/hash.h"
#include "common/text.h"
#include "core/data/rows.h"
#include "core/data/values.h"

namespace rankfold {
namespace {

constexpr size_t kMaxLabels = 4096;
constexpr size_t kMaxLabelBytes = 200;

auto LabelOrder(const std::string& label) {
  int64_t number = 0;
  const bool is_number = absl::SimpleAtoi(label, &number);
  return std::tuple(!is_number, is_number ? number : 0, label);
}

// At least one, if that leaves one to train on.
int64_t ShareOf(int64_t rows, double share) {
  return std::min<int64_t>(
      std::max<int64_t>(std::llround(share * static_cast<double>(rows)), 1),
      std::max<int64_t>(rows - 1, 0));
}

}  // namespace

// Equal rows sort together, so repeats do not leak from one split into the
// other, except at the cut.
void Split::HoldOutEachLabel(double share) {
  std::ranges::sort(rows_, {}, [](const Entry& entry) {
    return std::pair(entry.label, entry.key);
  });
  for (auto begin = rows_.begin(); begin != rows_.end();) {
    const auto end = std::ranges::upper_bound(begin, rows_.end(), begin->label,
                                              {}, &Entry::label);
    for (Entry& entry : std::span(begin, ShareOf(end - begin, share))) {
      entry.held_out = 1;
    }
    begin = end;
  }
  std::ranges::sort(rows_, {}, &Entry::row);
}

absl::StatusOr<Split> Split::Decide(const v1::JobSpec& spec, RowFormat format,
                                    const InputFile& file,
                                    const Scratch& scratch) {
  const v1::DataSpec& data = spec.data();
  ASSIGN_OR_RETURN(DiskArray<Entry> storage,
                   DiskArray<Entry>::Create(scratch, "split"));
  Split split(std::move(storage));
  std::map<std::string, int16_t> labels;
  int32_t rows = 0;
  size_t stretch_bytes = 0;
  bool ends_in_scrap = false;
  RETURN_IF_ERROR(
      ForEachRow(spec, format, file, [&](const Row& row) {
        const std::string name =
            format.label == RowFormat::Label::kClass ? row.label : "";
        const int16_t label = labels.emplace(name, labels.size()).first->second;
        if (labels.size() > kMaxLabels || name.size() > kMaxLabelBytes) {
          return absl::InvalidArgumentError(
              absl::StrCat("the label ", Quote(row.label),
                           " is past the limit of ", kMaxLabels, " labels of ",
                           kMaxLabelBytes, " bytes; check data.label_column"));
        }
        if (row.partial) {
          ends_in_scrap = 2 * row.fields[0].size() < stretch_bytes;
          stretch_bytes = row.fields[0].size();
        }
        // However its numbers are written, a row stays on the same side.
        uint64_t key = spec.training().seed();
        for (size_t i = data.numeric_columns_size(); i < row.fields.size();
             ++i) {
          key = Combine(key, HashText(NormaliseLabel(row.fields[i])));
        }
        for (int i = 0; i < data.numeric_columns_size(); ++i) {
          key = Combine(key, std::bit_cast<uint64_t>(
                                 ParseNumber(row.fields[i]).value_or(0)));
        }
        if (format.label == RowFormat::Label::kNumber) {
          // Copies of a text stay neighbours, in an order that the file's does
          // not decide.
          constexpr uint64_t kLowBits = 0xFFFF;
          key = (key & ~kLowBits) | (Mix64(std::bit_cast<uint64_t>(
                                         ParseNumber(row.label).value_or(0))) &
                                     kLowBits);
        }
        return split.storage_.Add({key, rows++, label, 0});
      }).status());
  ASSIGN_OR_RETURN(split.rows_, split.storage_.Map());
  if (data.holdout_last()) {
    for (Entry& entry : split.rows_.last(ShareOf(rows, data.holdout()))) {
      entry.held_out = 1;
    }
  } else if (data.eval().empty()) {
    split.HoldOutEachLabel(data.holdout());
  }
  // A text's last stretch is what was left over, and may be one byte.
  if (ends_in_scrap && rows > 2 && split.rows_.back().held_out != 0 &&
      ShareOf(rows, data.holdout()) == 1) {
    split.rows_[rows - 2].held_out = 1;
  }
  std::vector<bool> trained(labels.size());
  for (const Entry& entry : split.rows_) {
    if (entry.held_out == 0) trained[entry.label] = true;
  }
  for (const auto& [label, id] : labels) {
    if (trained[id] && !label.empty()) split.labels_.push_back(label);
  }
  std::ranges::sort(split.labels_, {}, LabelOrder);
  return split;
}

}  // namespace rankfold
