#include "client/report/report.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <span>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/report/charts.h"
#include "client/report/html.h"
#include "client/report/sections.h"
#include "common/eval_metrics.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/text.h"

namespace rankfold {
namespace {

using Jobs = std::span<const History>;
using v1::Evaluation;
using v1::Progress;

// A chart leaves out what was not measured.
double If(bool measured, double value) { return measured ? value : NAN; }

double Mebibytes(int64_t bytes) {
  return static_cast<double>(bytes) / (1 << 20);
}

double ValueOf(const EvalMetric& metric, const Evaluation& evaluation) {
  return metric.scale * metric.In(evaluation).value_or(NAN);
}

template <typename Report, typename Figure>
Series SeriesOf(std::string name, const std::vector<Report>& reports,
                Figure figure) {
  Series series{std::move(name), {}};
  for (const Report& report : reports) {
    series.points.push_back(
        {static_cast<double>(report.step()), std::invoke(figure, report)});
  }
  return series;
}

// A line for each job.
template <typename Report, typename Figure>
std::string Chart(std::string_view title, Jobs jobs,
                  std::vector<Report> History::* reports, Figure figure) {
  std::vector<Series> series;
  for (const History& one : jobs) {
    series.push_back(SeriesOf(one.job.job_id(), one.*reports, figure));
  }
  return LineChart(
      title, std::move(series),
      jobs.size() == 1 ? jobs[0].stages : std::vector<v1::StageChange>());
}

double PeakOf(const Progress& progress) {
  return If(progress.memory().has_peak_bytes(),
            Mebibytes(progress.memory().peak_bytes()));
}

std::string MemoryByPart(const History& job) {
  using v1::Memory;
  const auto part = [&](const char* name, int64_t (Memory::*bytes)() const) {
    return SeriesOf(name, job.progress, [&](const Progress& progress) {
      return Mebibytes((progress.memory().*bytes)());
    });
  };
  return LineChart("Memory, MiB",
                   {part("weights", &Memory::weights_bytes),
                    part("gradients", &Memory::gradients_bytes),
                    part("optimizer", &Memory::optimizer_bytes),
                    part("activations", &Memory::activations_bytes),
                    SeriesOf("peak", job.progress, PeakOf)},
                   job.stages);
}

std::string QualityAgainstSize(const EvalMetric& metric, Jobs jobs) {
  std::vector<Series> series;
  for (const History& one : jobs) {
    const v1::Result& result = one.job.result();
    series.push_back({one.job.job_id(),
                      {{static_cast<double>(result.model_bytes()),
                        ValueOf(metric, result.eval())}}});
  }
  return SizeChart(absl::StrCat(metric.title, ", against size"),
                   std::move(series));
}

std::string Charts(Jobs jobs) {
  std::string out = R"(<div class="charts">)";
  if (const History& job = jobs[0]; jobs.size() == 1) {
    out +=
        LineChart("Loss",
                  {SeriesOf("training", job.progress, &Progress::loss),
                   SeriesOf("evaluation", job.evaluations, &Evaluation::loss)},
                  job.stages);
  } else {
    for (const EvalMetric& metric : kEvalMetrics) {
      if (metric.title != nullptr) out += QualityAgainstSize(metric, jobs);
    }
    out += Chart("Training loss", jobs, &History::progress, &Progress::loss);
    out += Chart("Evaluation loss", jobs, &History::evaluations,
                 &Evaluation::loss);
  }
  for (const EvalMetric& metric : kEvalMetrics) {
    if (metric.title == nullptr) continue;
    out += Chart(metric.title, jobs, &History::evaluations,
                 [&](const Evaluation& e) { return ValueOf(metric, e); });
  }
  out += Chart("Compression of the whole model", jobs, &History::progress,
               [](const Progress& progress) {
                 return progress.size().compression_ratio();
               });
  out += jobs.size() == 1
             ? MemoryByPart(jobs[0])
             : Chart("Peak memory, MiB", jobs, &History::progress, PeakOf);
  return out + "</div>\n";
}

// A row for each job, and a column for each figure that any of them has.
std::string Summary(Jobs jobs) {
  Rows rows(jobs.size() + 1);
  const auto column = [&](const char* name,
                          absl::FunctionRef<std::string(const History&)> cell) {
    if (std::ranges::all_of(
            jobs, [&](const History& one) { return cell(one).empty(); })) {
      return;
    }
    rows[0].emplace_back(name);
    for (size_t i = 0; i < jobs.size(); ++i) {
      rows[i + 1].push_back(cell(jobs[i]));
    }
  };
  // Only a result is a figure of the model that the user gets.
  const auto of_result = [&](const char* name, const auto& cell) {
    column(name, [&](const History& one) {
      return one.job.has_result() ? cell(one.job.result()) : "";
    });
  };
  const auto number = [](double value) {
    return std::isnan(value) ? "" : absl::StrFormat("%.4g", value);
  };
  using v1::Result;
  column("Job", [](const History& one) { return one.job.job_id(); });
  column("State",
         [](const History& one) { return ShortName(one.job.state()); });
  column("Method",
         [](const History& one) { return MethodName(one.job.plan().spec()); });
  column("Steps", [](const History& one) {
    return absl::StrCat(
        FormatCount(one.progress.empty() ? 0 : one.progress.back().step()),
        " of ", FormatCount(one.job.plan().total_steps()));
  });
  of_result("Loss", [&](const Result& r) {
    return number(If(r.has_eval(), r.eval().loss()));
  });
  for (const EvalMetric& metric : kEvalMetrics) {
    if (metric.title == nullptr) continue;
    of_result(metric.title, [&](const Result& r) {
      return number(ValueOf(metric, r.eval()));
    });
  }
  for (const EvalMetric& metric : kEvalMetrics) {
    if (metric.title == nullptr) continue;
    of_result(absl::StrCat("Teacher: ", metric.title).c_str(),
              [&](const Result& r) {
                return number(ValueOf(metric, r.teacher_eval()));
              });
    of_result(absl::StrCat("Baseline: ", metric.title).c_str(),
              [&](const Result& r) {
                return number(ValueOf(metric, r.baseline_eval()));
              });
  }
  of_result("Compression", [&](const Result& r) {
    return number(r.compression_ratio()) + "x";
  });
  of_result("Model",
            [](const Result& r) { return FormatBytes(r.model_bytes()); });
  of_result("Peak memory", [](const Result& r) {
    return r.has_peak_memory_bytes() ? FormatBytes(r.peak_memory_bytes()) : "";
  });
  of_result("Step, ms", [&](const Result& r) {
    return number(If(r.has_step_seconds(), 1e3 * r.step_seconds()));
  });
  of_result("Training",
            [](const Result& r) { return FormatSeconds(r.train_seconds()); });
  std::string out = HtmlTable(rows);
  for (const History& one : jobs) {
    for (const auto* warnings :
         {&one.job.plan().warnings(), &one.job.result().warnings()}) {
      for (const std::string& warning : *warnings) {
        absl::StrAppend(&out, "<p><strong>Warning for ",
                        Escape(one.job.job_id()), ":</strong> ",
                        Escape(warning), "</p>\n");
      }
    }
    if (one.job.state_reason().empty()) continue;
    absl::StrAppend(&out, "<p>", Escape(one.job.job_id()), ": ",
                    Escape(one.job.state_reason()), "</p>\n");
  }
  return out;
}

// Of several jobs, only the keys in which they differ.
std::string SpecTable(Jobs jobs) {
  Rows rows = {{"Key"}};
  std::map<std::string, std::vector<std::string>> values;
  for (size_t i = 0; i < jobs.size(); ++i) {
    rows[0].push_back(jobs.size() == 1 ? "Value" : jobs[i].job.job_id());
    for (const auto& [key, value] : FlatSettings(jobs[i].job.plan().spec())) {
      values.try_emplace(key, jobs.size()).first->second[i] = value;
    }
  }
  for (auto& [key, row] : values) {
    if (jobs.size() > 1 && std::ranges::count(row, row[0]) == std::ssize(row)) {
      continue;
    }
    row.insert(row.begin(), key);
    rows.push_back(std::move(row));
  }
  return rows.size() == 1 ? "<p>None.</p>\n" : HtmlTable(rows);
}

}  // namespace

std::string ReportPage(const std::vector<History>& jobs) {
  std::string body = Summary(jobs);
  const bool several = jobs.size() > 1;
  if (several) {
    absl::StrAppend(&body, Charts(jobs),
                    "<h2>Differences between the specs</h2>\n",
                    SpecTable(jobs));
  }
  for (const History& one : jobs) {
    if (several) {
      absl::StrAppend(&body, "<h2>", Escape(one.job.job_id()), "</h2>\n");
    }
    absl::StrAppend(
        &body, ComparisonSection(one.job.result()), Charts({&one, 1}),
        RankHeatMap(one), ClassSections(one.job.result()),
        DataSection(one.job.plan()),
        LineageSection(one.job.has_result() ? one.job.result().lineage()
                                            : one.job.plan().lineage()),
        several ? "<details>" : "<details open>", "<summary>Spec</summary>",
        SpecTable({&one, 1}), "</details>\n");
  }
  return HtmlPage(several ? absl::StrCat("Comparison of ", jobs.size(), " jobs")
                          : "Job " + jobs[0].job.job_id(),
                  body);
}

}  // namespace rankfold
