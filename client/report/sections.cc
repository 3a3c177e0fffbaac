#include "client/report/sections.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "client/report/class_tables.h"
#include "client/report/html.h"
#include "common/eval_metrics.h"
#include "common/text.h"

namespace rankfold {
namespace {

std::string Section(std::string_view title, const Table& table) {
  return table.empty() ? ""
                       : absl::StrCat("<section><h3>", Escape(title), "</h3>\n",
                                      HtmlTable(table), "</section>\n");
}

std::string SideBySide(std::string_view sections) {
  return sections.empty()
             ? ""
             : absl::StrCat(R"(<div class="tables">)", sections, "</div>\n");
}

std::string Percent(double share) {
  return absl::StrFormat("%.2f%%", 100 * share);
}

}  // namespace

std::string DataSection(const v1::Plan& plan) {
  const v1::DataSummary& data = plan.data();
  const v1::DataSpec& spec = plan.spec().data();
  Table table = {{"File", spec.train().empty() ? spec.eval() : spec.train()},
                 {"Training rows", FormatCount(data.train_rows())},
                 {spec.eval().empty() ? "Held-out rows" : "Evaluation rows",
                  FormatCount(data.eval_rows())}};
  if (data.has_selection_rows()) {
    table.push_back({"Selection rows", FormatCount(data.selection_rows())});
  }
  if (data.has_unlabelled_rows()) {
    table.push_back({"Unlabelled rows", FormatCount(data.unlabelled_rows())});
  }
  if (data.table_rows().empty()) {
    table.push_back({"Training tokens", FormatCount(data.train_tokens())});
    table.push_back({"Vocabulary", FormatCount(data.vocabulary_size())});
  }
  table.insert(table.end(), {{"Cut short", Percent(data.rates().truncated())},
                             {"Unknown", Percent(data.rates().unknown())},
                             {"Skipped", Percent(data.rates().skipped())},
                             {"Overlap", Percent(data.rates().overlap())}});
  return SideBySide(Section("Data", table) +
                    Section("Labels", LabelCountTable(data)));
}

std::string LineageSection(const v1::Lineage& lineage) {
  if (lineage.rankfold_version().empty()) return "";
  Table table = {{"Input", "Name", "Version, revision or SHA-256"},
                 {"Rankfold", "", lineage.rankfold_version()}};
  const auto add = [&](const char* kind, const std::string& prefix,
                       const auto& hashes) {
    for (const auto& [name, sha256] :
         std::map<std::string, std::string>(hashes.begin(), hashes.end())) {
      table.push_back({kind, prefix + name, sha256});
    }
  };
  if (!lineage.extends().empty()) {
    table.push_back({"Extends", lineage.extends(), ""});
  }
  for (const auto& [kind, model] : {std::pair("Parent", &lineage.parent()),
                                    std::pair("Teacher", &lineage.teacher())}) {
    if (!model->revision().empty()) {
      table.push_back({kind, model->name(), model->revision()});
    }
    add(kind, model->name() + "/", model->weights());
  }
  add("Data", "", lineage.data());
  return Section("Lineage", table);
}

std::string ComparisonSection(const v1::Result& result) {
  std::vector<std::pair<std::string, const v1::Evaluation*>> models = {
      {"This model", &result.eval()},
      {"On rows that it has not seen", &result.unseen_eval()},
      {"Before rounding", &result.unrounded_eval()},
      {"Before training", &result.initial_eval()},
      {"Teacher", &result.teacher_eval()},
      {"Baseline: " + result.baseline_eval().name(), &result.baseline_eval()}};
  std::erase_if(models,
                [](const auto& model) { return model.second->rows() == 0; });
  if (models.empty()) return "";
  Table table = {{"", "loss"}};
  for (const auto& [name, evaluation] : models) {
    table.push_back({name, absl::StrFormat("%.4g", evaluation->loss())});
  }
  for (const EvalMetric& metric : kEvalMetrics) {
    if (!metric.In(result.eval())) continue;
    table[0].emplace_back(absl::StripAsciiWhitespace(
        metric.before.empty() ? metric.after : metric.before));
    for (size_t i = 0; i < models.size(); ++i) {
      const std::optional<double> value = metric.In(*models[i].second);
      table[i + 1].push_back(
          value ? absl::StrFormat("%.4g%s", metric.scale * *value,
                                  metric.after == "%" ? "%" : "")
                : "");
    }
  }
  return Section("Quality", table);
}

std::string ClassSections(const v1::Result& result) {
  constexpr int kWidestMatrix = 20;
  const v1::DataSpec& data = result.spec().data();
  return SideBySide(absl::StrCat(
      Section("Each class", ClassTable(result.eval())),
      Section("Confusion", ConfusionTable(result.eval(), kWidestMatrix)),
      Section("The worst mistakes, in " +
                  (data.eval().empty() ? data.train() : data.eval()),
              MistakeTable(result.eval()))));
}

}  // namespace rankfold
