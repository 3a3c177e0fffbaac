#include "client/report/charts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/report/html.h"
#include "common/arithmetic.h"
#include "common/json.h"
#include "common/text.h"

namespace rankfold {
namespace {

// Okabe and Ito's colours, which colour-blind readers can tell apart.
constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                 "#e69f00", "#56b4e9", "#000000"};
// A longer series is averaged down to this, so that the page stays small.
constexpr size_t kMostPoints = 600;
constexpr int kHeatMapColumns = 120;

// Maps values to places on the page.
struct Axis {
  double At(double value) const {
    return from + (to - from) * (value - low) / (high - low);
  }

  // About five ticks then fall on round numbers.
  double Stride() const {
    const double rough = (high - low) / 6;
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    for (const double factor : {1, 2, 5}) {
      if (factor * unit >= rough) return factor * unit;
    }
    return 10 * unit;
  }

  std::vector<double> Ticks(double least_stride = 0) const {
    const double stride = std::max(Stride(), least_stride);
    std::vector<double> ticks;
    const double first = std::ceil(low / stride);
    for (int n = 0; (first + n) * stride <= high; ++n) {
      ticks.push_back((first + n) * stride);
    }
    return ticks;
  }

  double low, high, from, to;
};

std::string Text(double x, double y, std::string_view anchor,
                 std::string_view text) {
  return absl::StrFormat(
      R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)", x, y, anchor,
      Escape(text));
}

std::string Key(std::string_view colour, std::string_view name) {
  return absl::StrFormat(
      R"(<small class="key"><b style="color:%s">&#9632;</b> %s</small>)",
      colour, Escape(name));
}

std::string Figure(std::string_view title, std::string_view keys, int width,
                   double height, std::string_view drawing) {
  return absl::StrFormat(
      R"(<figure><figcaption>%1$s%2$s</figcaption><svg role="img" )"
      R"(aria-label="%1$s" viewBox="0 0 %3$d %4$.0f">%5$s</svg></figure>)"
      "\n",
      Escape(title), keys, width, height, drawing);
}

// The steps below the plot, and the stages' names above it.
std::string StepAxis(const Axis& x, double top, double bottom,
                     const std::vector<v1::StageChange>& stages) {
  std::string out;
  for (const double step : x.Ticks(1)) {
    out +=
        Text(x.At(step), bottom + 16, "middle", absl::StrFormat("%.0f", step));
  }
  out += Text((x.from + x.to) / 2, bottom + 32, "middle", "step");
  double free_from = 0;
  for (const v1::StageChange& change : stages) {
    const double at =
        x.At(std::min(x.high, static_cast<double>(change.step())));
    const std::string name = ShortName(change.stage());
    const double width = 7 * static_cast<double>(name.size());
    // A short stage's name would run into the next.
    const double start = std::max(free_from, std::min(at, x.to - width));
    free_from = start + width + 4;
    absl::StrAppendFormat(
        &out,
        R"(<path d="M%.1f %.1fV%.1f" stroke="#8792a2" stroke-dasharray="4 3"/>%s)",
        at, top - 3, bottom, Text(start, top - 6, "start", name));
  }
  return out;
}

std::vector<Point> Thinned(const std::vector<Point>& points) {
  const size_t each = CeilDivide(points.size(), kMostPoints);
  std::vector<Point> means;
  for (size_t first = 0; first < points.size(); first += each) {
    const size_t end = std::min(first + each, points.size());
    Point& mean = means.emplace_back(Point{points[end - 1].step, 0});
    for (size_t i = first; i < end; ++i) {
      mean.value += points[i].value / static_cast<double>(end - first);
    }
  }
  return means;
}

std::string Line(const Series& series, const char* colour, double width,
                 const Axis& x, const Axis& y) {
  std::string places;
  std::string dots;
  for (const Point& point : series.points) {
    absl::StrAppendFormat(&places, "%.1f,%.1f ", x.At(point.step),
                          y.At(point.value));
    if (series.points.size() > 40) continue;
    absl::StrAppendFormat(
        &dots,
        R"(<circle cx="%.1f" cy="%.1f" r="2.5"><title>step %.0f: %.4g</title></circle>)",
        x.At(point.step), y.At(point.value), point.step, point.value);
  }
  return absl::StrFormat(
      R"(<g fill="%1$s"><title>%2$s</title><polyline points="%3$s" )"
      R"(fill="none" stroke="%1$s" stroke-width="%5$.1f"/>%4$s</g>)",
      colour, Escape(series.name), places, dots, width);
}

std::string Shade(int rank, int most) {
  const double share = static_cast<double>(rank) / most;
  return absl::StrFormat("hsl(%.0f,70%%,%.0f%%)", 150 + 70 * share,
                         92 - 64 * share);
}

// Equal neighbours make one rectangle.
std::string BondRow(const History& history, const std::string& layer, int bond,
                    const Axis& x, double top, double height, int most) {
  struct Run {
    double from;
    int rank;
  };
  std::vector<Run> runs;
  const auto column = [&](double step) {
    return std::min<int>(kHeatMapColumns - 1,
                         static_cast<int>(step / x.high * kHeatMapColumns));
  };
  for (const v1::Ranks& ranks : history.ranks) {
    const auto found = ranks.layers().find(layer);
    if (found == ranks.layers().end() || bond >= found->second.bonds_size()) {
      continue;
    }
    const int rank = found->second.bonds(bond);
    const double from =
        x.high * column(static_cast<double>(ranks.step())) / kHeatMapColumns;
    if (!runs.empty() && runs.back().from == from) runs.pop_back();
    if (runs.empty() || runs.back().rank != rank) runs.push_back({from, rank});
  }
  std::string out = absl::StrFormat(
      "<g><title>%s, bond %d: rank %d at the end</title>", Escape(layer),
      bond + 1, runs.empty() ? 0 : runs.back().rank);
  // Each covers the rest of the row, which leaves no seams.
  for (const Run& run : runs) {
    absl::StrAppendFormat(
        &out,
        R"(<rect x="%.0f" y="%.1f" width="%.0f" height="%.1f" fill="%s"/>)",
        x.At(run.from), top, x.to - std::round(x.At(run.from)), height,
        Shade(run.rank, most));
  }
  return out + "</g>";
}

void DropUnmeasured(Series& series) {
  std::erase_if(series.points,
                [](const Point& point) { return !std::isfinite(point.value); });
}

// Its `low` is above its `high` if there are no points.
Axis ValueAxis(const std::vector<Series>& series) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Axis y{kInfinity, -kInfinity, 196, 22};
  for (const Series& one : series) {
    for (const Point& point : one.points) {
      y.low = std::min(y.low, point.value);
      y.high = std::max(y.high, point.value);
    }
  }
  if (y.low > y.high) return y;
  const double margin =
      0.05 * std::max({y.high - y.low, 0.02 * std::abs(y.high), 1e-6});
  y.low = y.low >= 0 ? std::max(0.0, y.low - margin) : y.low - margin;
  y.high += margin;
  return y;
}

std::string Grid(const Axis& x, const Axis& y) {
  std::string drawing;
  for (const double value : y.Ticks()) {
    absl::StrAppendFormat(
        &drawing, R"(<path d="M%.1f %.1fH%.1f" stroke="#e3e7ed"/>%s)", x.from,
        y.At(value), x.to,
        Text(x.from - 6, y.At(value) + 4, "end", absl::StrCat(value)));
  }
  return drawing;
}

}  // namespace

std::string SizeChart(std::string_view title, std::vector<Series> series) {
  // In powers of 2.
  Axis x{64, 0, 52, 540};
  for (Series& one : series) {
    DropUnmeasured(one);
    for (const Point& point : one.points) {
      x.low = std::min(x.low, std::floor(std::log2(point.step) - 0.1));
      x.high = std::max(x.high, std::ceil(std::log2(point.step) + 0.1));
    }
  }
  const Axis y = ValueAxis(series);
  if (y.low > y.high) return "";
  std::string drawing = Grid(x, y) + Text((x.from + x.to) / 2, y.from + 32,
                                          "middle", "model size");
  for (const double power : x.Ticks(1)) {
    drawing +=
        Text(x.At(power), y.from + 16, power == x.high ? "end" : "middle",
             FormatBytes(std::llround(std::exp2(power))));
  }
  std::string keys;
  for (size_t i = 0; i < series.size(); ++i) {
    for (const auto [bytes, value] : series[i].points) {
      const char* colour = kColours[i % kColours.size()];
      absl::StrAppendFormat(
          &drawing,
          R"(<circle cx="%.1f" cy="%.1f" r="5" fill="%s"><title>%s: %.4g in %s</title></circle>)",
          x.At(std::log2(bytes)), y.At(value), colour, Escape(series[i].name),
          value, FormatBytes(std::llround(bytes)));
      keys += Key(colour, series[i].name);
    }
  }
  return Figure(title, keys, 560, y.from + 38, drawing);
}

std::string LineChart(std::string_view title, std::vector<Series> series,
                      const std::vector<v1::StageChange>& stages) {
  Axis x{0, 1, 52, 540};
  for (Series& one : series) {
    DropUnmeasured(one);
    one.points = Thinned(one.points);
    for (const Point& point : one.points) x.high = std::max(x.high, point.step);
  }
  const Axis y = ValueAxis(series);
  if (y.low > y.high) return "";
  std::string drawing = Grid(x, y) + StepAxis(x, y.to, y.from, stages);
  std::string keys;
  for (size_t i = 0; i < series.size(); ++i) {
    if (series[i].points.empty()) continue;
    const char* colour = kColours[i % kColours.size()];
    // Weights and gradients are often equal, and both should show.
    drawing +=
        Line(series[i], colour, i == 0 && series.size() > 2 ? 4 : 1.6, x, y);
    if (series.size() > 1) keys += Key(colour, series[i].name);
  }
  return Figure(title, keys, 560, y.from + 38, drawing);
}

std::string RankHeatMap(const History& history) {
  if (history.ranks.empty() || history.ranks[0].layers().empty()) return "";
  int most = 1;
  for (const v1::Ranks& ranks : history.ranks) {
    for (const auto& [name, layer] : ranks.layers()) {
      for (const int rank : layer.bonds()) most = std::max(most, rank);
    }
  }
  const int64_t last =
      std::max({int64_t{1}, history.ranks.back().step(),
                history.progress.empty() ? 0 : history.progress.back().step()});
  const Axis x{0, static_cast<double>(last), 310, 1020};
  constexpr double kTop = 22;
  constexpr double kLayerHeight = 15;
  double top = kTop;
  std::string drawing;
  for (const v1::LayerPlan& layer : history.job.plan().layers()) {
    const auto found = history.ranks.back().layers().find(layer.name());
    if (found == history.ranks.back().layers().end()) continue;
    const int bonds = found->second.bonds_size();
    for (int bond = 0; bond < bonds; ++bond) {
      const double height = kLayerHeight / bonds;
      drawing += BondRow(history, layer.name(), bond, x, top + bond * height,
                         height, most);
    }
    absl::StrAppend(&drawing, Text(x.from - 6, top + 12, "end", layer.name()),
                    Text(x.to + 6, top + 12, "start",
                         absl::StrJoin(found->second.bonds(), " ")));
    top += kLayerHeight + 2;
  }
  std::string keys;
  for (const double rank : Axis{0, static_cast<double>(most), 0, 1}.Ticks(1)) {
    if (rank < most) {
      keys += Key(Shade(static_cast<int>(rank), most), absl::StrCat(rank));
    }
  }
  keys += Key(Shade(most, most), absl::StrCat(most));
  return Figure("Ranks: a stripe for each bond", keys, 1180, top + 38,
                drawing + StepAxis(x, kTop, top, history.stages));
}

}  // namespace rankfold
