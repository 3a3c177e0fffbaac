#ifndef RANKFOLD_CLIENT_REPORT_CHARTS_H_
#define RANKFOLD_CLIENT_REPORT_CHARTS_H_

#include <string>
#include <string_view>
#include <vector>

#include "client/report/history.h"

// Each returns an HTML figure, or "" if there is nothing to draw.
namespace rankfold {

struct Point {
  double step;
  double value;
};

struct Series {
  std::string name;
  std::vector<Point> points;
};

// A series has the colour of its place in the list, even if others are empty.
std::string LineChart(std::string_view title, std::vector<Series> series,
                      const std::vector<v1::StageChange>& stages);

// Each series is one point, with a model's bytes in place of its step.
std::string SizeChart(std::string_view title, std::vector<Series> series);

// A row for each bond of each layer, in the model's order.
std::string RankHeatMap(const History& history);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_REPORT_CHARTS_H_
