#include "app/train/collapse_watch.h"

namespace simclr {

CollapseWatch::CollapseWatch(std::span<const Collapse> collapses) {
  for (const Collapse& collapse : collapses) watched_.push_back({collapse});
}

void CollapseWatch::record(Console& console, int64_t step, const Metrics& metrics) {
  constexpr int kWindow = 30;
  for (Watched& each : watched_) each.sum += metrics[each.collapse.metric].second;
  if (++steps_ < kWindow) return;
  steps_ = 0;
  for (auto& [collapse, sum, warned] : watched_) {
    const double excess = std::exchange(sum, 0) / kWindow - collapse.value;
    const double margins = excess < 0 ? -excess / collapse.below : excess / collapse.above;
    if (margins < 1 && !std::exchange(warned, true)) {
      console.warn(fmt::format("{}, for the {} steps up to {}. If that lasts, {}", collapse.state,
                               kWindow, step, collapse.cures));
    }
    if (margins > 10) warned = false;  // it may yet collapse
  }
}

}  // namespace simclr
