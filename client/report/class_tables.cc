#include "client/report/class_tables.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "absl/strings/str_format.h"
#include "common/text.h"

namespace rankfold {
namespace {

std::string LabelCell(const std::string& label) {
  return label.empty() ? "-" : Printable(label, 60);
}

std::string ShareCell(bool known, double share) {
  return known ? absl::StrFormat("%.3f", share) : "-";
}

Table CommonestConfusions(const v1::Evaluation& evaluation) {
  constexpr size_t kListed = 10;
  std::vector<std::tuple<int64_t, std::string, std::string>> cells;
  for (const v1::ClassFigures& figures : evaluation.classes()) {
    for (const auto& [other, count] : figures.predicted()) {
      if (other != figures.label()) {
        cells.emplace_back(-count, figures.label(), other);
      }
    }
  }
  if (cells.empty()) return {};
  std::ranges::sort(cells);
  cells.resize(std::min(cells.size(), kListed));
  Table table = {{"Label", "Taken for", "Times"}};
  for (const auto& [negated, label, other] : cells) {
    table.push_back(
        {LabelCell(label), LabelCell(other), FormatCount(-negated)});
  }
  return table;
}

}  // namespace

Table LabelCountTable(const v1::DataSummary& data) {
  constexpr int kAtEachEnd = 15;
  if (data.labels().empty() || data.label_counts_size() != data.labels_size()) {
    return {};
  }
  std::vector<int> order(data.labels_size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int label) { return data.label_counts(label); });
  Table table = {
      {"Label", data.has_train_words() ? "Training words" : "Training rows"}};
  for (const int label : order) {
    table.push_back(
        {LabelCell(data.labels(label)), FormatCount(data.label_counts(label))});
  }
  if (const int hidden = data.labels_size() - 2 * kAtEachEnd; hidden > 1) {
    *table.erase(table.begin() + 1 + kAtEachEnd,
                 table.end() - kAtEachEnd - 1) = {
        "(" + FormatCount(hidden) + " more)", ""};
  }
  return table;
}

Table ClassTable(const v1::Evaluation& evaluation) {
  if (evaluation.classes().empty()) return {};
  Table table = {{"Label", "Precision", "Recall", "F1", "Support"}};
  for (const v1::ClassFigures& own : evaluation.classes()) {
    table.push_back({LabelCell(own.label()),
                     ShareCell(own.has_precision(), own.precision()),
                     ShareCell(own.has_recall(), own.recall()),
                     ShareCell(true, own.f1()), FormatCount(own.support())});
  }
  return table;
}

Table ConfusionTable(const v1::Evaluation& evaluation, int widest) {
  const auto& classes = evaluation.classes();
  if (std::ranges::all_of(classes, [](const v1::ClassFigures& own) {
        return own.predicted().empty();
      })) {
    return {};
  }
  if (classes.size() > widest) return CommonestConfusions(evaluation);
  Table table = {{"True \\ predicted"}};
  for (const v1::ClassFigures& own : classes) {
    table[0].push_back(LabelCell(own.label()));
    std::vector<std::string>& row =
        table.emplace_back(1, LabelCell(own.label()));
    for (const v1::ClassFigures& other : classes) {
      const auto found = own.predicted().find(other.label());
      row.push_back(
          FormatCount(found == own.predicted().end() ? 0 : found->second));
    }
  }
  return table;
}

Table MistakeTable(const v1::Evaluation& evaluation) {
  if (evaluation.mistakes().empty()) return {};
  Table table = {{"Mistake on line", "Label", "Predicted", "Probability"}};
  for (const v1::Mistake& mistake : evaluation.mistakes()) {
    table.push_back({std::to_string(mistake.line()), LabelCell(mistake.label()),
                     LabelCell(mistake.predicted()),
                     ShareCell(true, mistake.probability())});
  }
  return table;
}

}  // namespace rankfold
