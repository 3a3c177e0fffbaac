#include "client/cli/sweep_summary.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/format.h"
#include "common/json.h"
#include "common/text.h"
#include "nlohmann/json.hpp"

namespace rankfold {
namespace {

constexpr int kPlotLines = 10;
constexpr int kPlotColumns = 56;

int CellOf(double value, double least, double most, int cells) {
  if (most <= least) return 0;
  return static_cast<int>(
      std::lround((value - least) / (most - least) * (cells - 1)));
}

std::string NumberOfTrial(const Trial& trial, const std::vector<Trial>& all) {
  return absl::StrCat(&trial - all.data() + 1,
                      IsOnFront(trial, all) ? "*" : "");
}

std::string PlotTrials(const std::vector<Trial>& trials) {
  std::vector<const Trial*> shown;
  for (const Trial& trial : trials) {
    if (trial.job().has_result()) shown.push_back(&trial);
  }
  if (shown.size() < 2) return "";
  const auto result = [](const Trial* trial) -> const v1::Result& {
    return trial->job().result();
  };
  const auto x = [&](const Trial* trial) {
    return std::log(static_cast<double>(result(trial).model_bytes()));
  };
  const auto y = [&](const Trial* trial) {
    return ShortfallOf(result(trial).eval());
  };
  std::ranges::stable_sort(shown, {}, x);
  const auto [best, worst] = std::ranges::minmax(shown, {}, y);
  Table lines(kPlotLines, {"", "|"});
  for (const Trial* trial : shown) {
    std::string& line =
        lines[CellOf(y(trial), y(best), y(worst), kPlotLines)][1];
    // Marks that would overlap stand side by side.
    line.resize(std::max<size_t>(line.size() + 1,
                                 2 + CellOf(x(trial), x(shown.front()),
                                            x(shown.back()), kPlotColumns)),
                ' ');
    line += NumberOfTrial(*trial, trials);
  }
  lines.front()[0] = FormatQuality(result(best).eval());
  if (y(worst) > y(best)) lines.back()[0] = FormatQuality(result(worst).eval());
  lines.push_back({"", "+" + std::string(kPlotColumns + 2, '-')});
  lines.push_back(
      {"", absl::StrFormat("  %-*s%*s", kPlotColumns / 2,
                           FormatBytes(result(shown.front()).model_bytes()),
                           kPlotColumns / 2,
                           FormatBytes(result(shown.back()).model_bytes()))});
  return "\n" + Align(lines);
}

}  // namespace

std::string StateOfTrial(const Trial& trial) {
  if (trial.job().has_result() && !trial.job().result().target_met()) {
    return "target missed";
  }
  return trial.stopped_early && !trial.job().has_result()
             ? "stopped early"
             : ShortName(trial.job().state());
}

std::string FormatSweep(const std::vector<std::string>& keys,
                        const std::vector<Trial>& trials) {
  Table table = {{"#"}};
  for (const std::string& key : keys) table[0].push_back(Printable(key, 100));
  table[0].insert(table[0].end(),
                  {"QUALITY", "MODEL", "TRAINING", "STATE", "JOB"});
  std::string warnings;
  for (const Trial& trial : trials) {
    const v1::Job& job = trial.job();
    const v1::Result& result = job.result();
    std::vector<std::string>& row = table.emplace_back();
    row.push_back(NumberOfTrial(trial, trials));
    for (const std::string& value : trial.values) {
      row.push_back(Printable(value, 100));
    }
    if (job.has_result()) {
      row.insert(
          row.end(),
          {FormatQuality(result.eval()), FormatBytes(result.model_bytes()),
           absl::StrFormat("%.1f s", result.train_seconds())});
    } else {
      const auto& evaluations = trial.history.evaluations;
      row.insert(row.end(),
                 {evaluations.empty() ? "-" : FormatQuality(evaluations.back()),
                  "-", "-"});
    }
    row.insert(row.end(), {StateOfTrial(trial), job.job_id()});
    if (!IsOnFront(trial, trials)) continue;
    for (const std::string& warning : result.warnings()) {
      absl::StrAppend(&warnings, "Warning for ", row[0], ": ",
                      Printable(warning, 1000), "\n");
    }
  }
  return absl::StrCat(Align(table), PlotTrials(trials),
                      "\n* No other model is both as small and as good.\n",
                      warnings);
}

std::string SweepJson(const std::vector<std::string>& keys,
                      const std::vector<Trial>& trials) {
  const auto append = [&](std::string* out, const Trial& trial) {
    nlohmann::ordered_json settings;
    for (size_t i = 0; i < keys.size(); ++i) {
      settings[Printable(keys[i], 1000)] = Printable(trial.values[i], 1000);
    }
    absl::StrAppendFormat(
        out, R"({"settings":%s,"stopped_early":%v,"on_front":%v,"job":%s})",
        settings.dump(), trial.stopped_early && !trial.job().has_result(),
        IsOnFront(trial, trials), ToJson(trial.job()));
  };
  return absl::StrCat(R"({"runs":[)", absl::StrJoin(trials, ",", append),
                      "]}\n");
}

}  // namespace rankfold
