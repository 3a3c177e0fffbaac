#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/format.h"
#include "client/cli/progress_view.h"
#include "common/arithmetic.h"
#include "common/json.h"
#include "common/layer_names.h"
#include "common/text.h"

namespace rankfold {
namespace {

using Lines = std::vector<std::string>;

std::string Bar(double share, int width) {
  std::string bar;
  const auto filled = std::lround(share * width);
  for (int i = 0; i < width; ++i) bar += i < filled ? "█" : "░";
  return bar;
}

winsize TerminalSize() {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0) {
    size = {.ws_row = 24, .ws_col = 80};
  }
  return size;
}

class TerminalView : public ProgressView {
 public:
  explicit TerminalView(v1::Plan plan) : plan_(std::move(plan)) {}

  void Show(const v1::Event& event) override {
    if (event.has_progress()) progress_ = event.progress();
    if (event.has_ranks()) {
      ranks_ = event.ranks();
      *progress_.mutable_size() = ranks_.size();
    }
    Say(Milestone(event));
  }

  void Say(const std::string& line) override {
    std::string out = drawn_ > 0 ? absl::StrCat("\x1b[", drawn_, "A") : "";
    out += "\r\x1b[J";
    if (!line.empty()) absl::StrAppend(&out, line, "\n");
    const Lines panel = Panel();
    drawn_ = panel.size();
    // A wrapped line would spoil the count, so wrapping is off for the panel.
    if (drawn_ > 0) {
      absl::StrAppend(&out, "\x1b[?7l", absl::StrJoin(panel, "\n"),
                      "\x1b[?7h\n");
    }
    std::cerr << out;
  }

 private:
  Lines Panel() const {
    if (progress_.step() == 0) return {};
    const double done = static_cast<double>(progress_.step()) /
                        static_cast<double>(progress_.total_steps());
    const v1::Memory& memory = progress_.memory();
    Lines lines = {
        "",
        absl::StrFormat("%s %3.0f%%  step %d/%d  %s left", Bar(done, 30),
                        std::floor(100 * done), progress_.step(),
                        progress_.total_steps(),
                        FormatSeconds(progress_.remaining_seconds())),
        absl::StrFormat(
            "Loss    %.4f at epoch %.1f%s, %.0f rows/s", progress_.loss(),
            progress_.epoch(),
            progress_.stage() == v1::STAGE_UNSPECIFIED
                ? ""
                : absl::StrCat(", ", ShortName(progress_.stage()), " stage"),
            progress_.rows_per_second()),
        "Size    " + FormatSize(progress_.size()),
        absl::StrCat("Memory  weights ", FormatBytes(memory.weights_bytes()),
                     ", gradients ", FormatBytes(memory.gradients_bytes()),
                     ", optimizer ", FormatBytes(memory.optimizer_bytes()),
                     ","),
        absl::StrCat("        activations ",
                     FormatBytes(memory.activations_bytes()),
                     memory.has_peak_bytes()
                         ? ", measured peak " + FormatBytes(memory.peak_bytes())
                         : "")};
    if (const std::string own = FormatMethodFigures(progress_); !own.empty()) {
      lines.push_back("Method  " + own);
    }
    const winsize size = TerminalSize();
    const size_t height = std::max(size.ws_row - 1, 1);
    if (height > lines.size()) {
      AddRanks(height - lines.size(), size.ws_col, lines);
    }
    lines.resize(std::min(lines.size(), height));
    return lines;
  }

  // Uses more columns if the layers do not fit in one.
  void AddRanks(size_t height, size_t width, Lines& lines) const {
    constexpr int kBar = 10;
    constexpr int kName = 20;
    Lines cells;
    size_t cell_width = 0;
    for (const v1::LayerPlan& layer : plan_.layers()) {
      const auto found = ranks_.layers().find(layer.name());
      if (found == ranks_.layers().end()) continue;
      const auto& bonds = found->second.bonds();
      const double kept =
          std::reduce(bonds.begin(), bonds.end(), 0.0) /
          std::reduce(layer.ranks().begin(), layer.ranks().end(), 0.0);
      cells.push_back(absl::StrFormat(
          "%-*s %s %s", kName, ShortLayerName(layer.name()), Bar(kept, kBar),
          absl::StrJoin(bonds, "", [](std::string* out, int rank) {
            absl::StrAppendFormat(out, "%2d ", rank);
          })));
      cell_width = std::max(cell_width, cells.back().size() + 2);
    }
    if (cells.empty()) return;
    // Each character of a bar has three bytes.
    const size_t fitting =
        std::max<size_t>(width / (cell_width - 2 * size_t{kBar}), 1);
    const size_t columns = std::min(fitting, CeilDivide(cells.size(), height));
    if (cells.size() > columns * height) {
      const size_t hidden = cells.size() - columns * height + 1;
      cells.resize(columns * height);
      cells.back() = absl::StrCat("and ", hidden, " more layers");
    }
    const size_t rows = CeilDivide(cells.size(), columns);
    for (size_t row = 0; row < rows; ++row) {
      std::string& line = lines.emplace_back();
      for (size_t i = row; i < cells.size(); i += rows) {
        absl::StrAppendFormat(
            &line, "%-*s", i + rows < cells.size() ? cell_width : 0, cells[i]);
      }
    }
  }

  v1::Plan plan_;
  v1::Progress progress_;
  v1::Ranks ranks_;
  size_t drawn_ = 0;
};

}  // namespace

std::unique_ptr<ProgressView> MakeTerminalView(const v1::Plan& plan) {
  return std::make_unique<TerminalView>(plan);
}

}  // namespace rankfold
