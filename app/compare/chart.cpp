#include "app/compare/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "app/compare/axis.h"
#include "app/compare/markup.h"

namespace simclr {
namespace {

constexpr int kChartWidth = 400;
constexpr int kChartHeight = 250;
constexpr int kPlotLeft = 54;
constexpr int kPlotRight = kChartWidth - 18;
constexpr int kPlotTop = 16;
constexpr int kPlotBottom = kChartHeight - 40;

constexpr int kMostMarkedPoints = 30;
constexpr int kMostUnsmoothedPoints = 120;
constexpr int kPixelsPerMean = 6;
constexpr double kLogarithmicRatio = 100;

using Points = std::span<const LoggedValue>;

Axis vertical_axis(const Chart& chart) {
  double low = INFINITY;
  double high = -INFINITY;
  for (const Curve& curve : chart.curves) {
    if (const auto lowest = curve.series->lowest()) low = std::min(low, lowest->value);
    if (const auto highest = curve.series->highest()) high = std::max(high, highest->value);
  }
  if (low > high) return Axis::linear(0, 1);
  const bool is_wide = low > 0 && high > kLogarithmicRatio * low;
  return is_wide && !chart.style.is_linear ? Axis::logarithmic(low, high) : Axis::linear(low, high);
}

Axis horizontal_axis(const Chart& chart) {
  double end = 0;
  double least_step = 1;
  for (const Curve& curve : chart.curves) {
    end = std::max(end, 1.0 * curve.series->points.back().step / curve.steps_per_unit);
    least_step = std::min(least_step, 1.0 / curve.steps_per_unit);
  }
  return Axis::linear(0, end, end >= 3 ? 1 : least_step);
}

// Draws one curve.
class Pen {
 public:
  Pen(const Chart& chart, const Curve& curve, const Axis& across, const Axis& up)
      : style_(chart.style), curve_(curve), across_(across), up_(up) {}

  std::string draw() const {
    const Series& series = *curve_.series;
    const bool is_long = std::ssize(series.points) > kMostUnsmoothedPoints;
    return fmt::format(R"(<g class="curve r{}{}" data-metric="{}"><title>{}: {}</title>{}{}{}</g>)"
                       "\n",
                       curve_.run, series.name.starts_with(kValidationPrefix) ? " validation" : "",
                       html(series.name), html(curve_.run_name), html(series.name), values(is_long),
                       is_long ? means() : "", marks());
  }

 private:
  double x_of(double step) const {
    return kPlotLeft + (kPlotRight - kPlotLeft) * across_.place(step / curve_.steps_per_unit);
  }
  double y_of(double value) const {
    return kPlotBottom - (kPlotBottom - kPlotTop) * up_.place(value);
  }

  // The points, cut where they pass a multiple of this many pixels.
  std::vector<Points> columns(int pixels) const {
    const Points all = curve_.series->points;
    const auto column = [&](size_t i) { return static_cast<int>(x_of(all[i].step)) / pixels; };
    std::vector<Points> parts;
    for (size_t first = 0, end = 0; first < all.size(); first = end) {
      while (end < all.size() && column(end) == column(first)) ++end;
      parts.push_back(all.subspan(first, end - first));
    }
    return parts;
  }

  // The first, lowest, highest and last of a column, and its first gap, in their order.
  static std::vector<LoggedValue> outline(Points column) {
    const LoggedValue* lowest = nullptr;
    const LoggedValue* highest = nullptr;
    const LoggedValue* gap = nullptr;
    for (const LoggedValue& point : column) {
      if (!std::isfinite(point.value)) {
        gap = gap != nullptr ? gap : &point;
        continue;
      }
      if (lowest == nullptr || point.value < lowest->value) lowest = &point;
      if (highest == nullptr || point.value > highest->value) highest = &point;
    }
    std::vector<LoggedValue> kept;
    for (const LoggedValue& point : column) {
      if (&point == lowest || &point == highest || &point == gap || &point == &column.front() ||
          &point == &column.back()) {
        kept.push_back(point);
      }
    }
    return kept;
  }

  // Each stretch begins with a line of no length, so that a point between two gaps shows.
  void extend(std::string& path, bool& is_drawing, double step, double value) const {
    if (std::isfinite(value)) {
      path += fmt::format("{}{:.1f},{:.1f}{}", is_drawing ? "L" : "M", x_of(step), y_of(value),
                          is_drawing ? "" : "h0");
    }
    is_drawing = std::isfinite(value);
  }

  std::string values(bool is_faint) const {
    std::string path;
    bool is_drawing = false;
    for (const Points column : columns(1)) {
      for (const LoggedValue& point : outline(column))
        extend(path, is_drawing, point.step, point.value);
    }
    return fmt::format(R"(<path class="values{}" d="{}"/>)", is_faint ? " faint" : "", path);
  }

  std::string means() const {
    std::string path;
    bool is_drawing = false;
    for (const Points column : columns(kPixelsPerMean)) {
      double steps = 0;
      double sum = 0;
      double count = 0;
      for (const LoggedValue& point : column) {
        if (!std::isfinite(point.value)) continue;
        steps += point.step;
        sum += point.value;
        ++count;
      }
      extend(path, is_drawing, count > 0 ? steps / count : 0, count > 0 ? sum / count : NAN);
    }
    return fmt::format(R"(<path class="means" d="{}"/>)", path);
  }

  std::string marks() const {
    const auto title = [&](const LoggedValue& point) {
      return fmt::format("<title>{}: {} {} at step {}</title>", html(curve_.run_name),
                         html(curve_.series->name), style_.text(point.value), point.step);
    };
    std::string marks;
    for (const Points column : columns(kPixelsPerMean)) {
      const auto gap = std::ranges::find_if(
          column, [](const LoggedValue& point) { return !std::isfinite(point.value); });
      if (gap == column.end()) continue;
      marks += fmt::format(R"(<path class="gap" d="M{:.1f},{}m-3,-3l6,6m0,-6l-6,6">{}</path>)",
                           x_of(gap->step), kPlotTop - 8, title(*gap));
    }
    if (std::ssize(curve_.series->points) > kMostMarkedPoints) return marks;
    for (const LoggedValue& point : curve_.series->points) {
      if (!std::isfinite(point.value)) continue;
      marks += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5">{}</circle>)",
                           x_of(point.step), y_of(point.value), title(point));
    }
    return marks;
  }

  const MetricStyle& style_;
  const Curve& curve_;
  const Axis& across_;
  const Axis& up_;
};

// Short, and with enough digits to tell the ticks of Axis::linear apart.
std::string tick_text(double value) {
  const double size = std::abs(value);
  if (size >= 1e6 && size < 1e9) return fmt::format("{:.7g}M", value / 1e6);
  if (size >= 1e4 && size < 1e6) return fmt::format("{:.7g}k", value / 1e3);
  return fmt::format("{:.7g}", value);
}

}  // namespace

std::string Chart::svg() const {
  const Axis across = horizontal_axis(*this);
  const Axis up = vertical_axis(*this);
  std::string svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">)",
                                kChartWidth, kChartHeight, html(style.title));
  for (const double tick : up.ticks) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0},{2:.1f}H{1}"/><text class="y" x="{3}" y="{2:.1f}">{4}</text>)",
        kPlotLeft, kPlotRight, kPlotBottom - (kPlotBottom - kPlotTop) * up.place(tick),
        kPlotLeft - 6, style.is_fraction ? tick_text(100 * tick) + "%" : tick_text(tick));
  }
  for (const double tick : across.ticks) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0:.1f},{1}v4"/><text class="x" x="{0:.1f}" y="{2}">{3}</text>)",
        kPlotLeft + (kPlotRight - kPlotLeft) * across.place(tick), kPlotBottom, kPlotBottom + 17,
        tick_text(tick));
  }
  svg += fmt::format(R"(<text class="unit" x="{}" y="{}">{}</text>)", (kPlotLeft + kPlotRight) / 2,
                     kChartHeight - 6, unit);
  if (up.is_logarithmic)
    svg += fmt::format(R"(<text class="scale" x="4" y="{}">log scale</text>)", kChartHeight - 6);
  for (const Curve& curve : curves) svg += Pen(*this, curve, across, up).draw();
  return svg + "</svg>";
}

}  // namespace simclr
