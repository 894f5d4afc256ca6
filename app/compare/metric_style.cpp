#include "app/compare/metric_style.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

namespace simclr {
namespace {

struct KnownMetric {
  std::string_view key;
  MetricStyle style;
};

constexpr auto kKnownMetrics = std::to_array<KnownMetric>({
    {"knn_top1",
     {.title = "k-NN accuracy",
      .is_fraction = true,
      .is_linear = true,
      .is_common = true,
      .is_main = true}},
    {"effective_rank",
     {.title = "Effective rank", .is_linear = true, .is_common = true, .is_main = true}},
    {"loss", {.title = "Loss", .is_main = true}},
    {"top1", {.title = "Top-1 accuracy", .is_fraction = true, .is_linear = true, .is_main = true}},
    {"embedding_spread", {.title = "Embedding spread", .is_common = true}},
    {"lr", {.title = "Learning rate", .is_linear = true, .is_common = true}},
    {"grad_norm", {.title = "Gradient norm", .is_common = true}},
    {"loss_scale", {.title = "Loss scale", .is_common = true}},
    {"images_per_s", {.title = "Images per second", .is_common = true}},
    {"data_wait_s", {.title = "Wait for data, s per step", .is_common = true}},
    {"comm_wait_s", {.title = "Wait in MPI, s per step", .is_common = true}},
    {"save_wait_s", {.title = "Wait for saving, s per step", .is_common = true}},
});

}  // namespace

MetricStyle MetricStyle::of(std::string_view key) {
  if (key.starts_with(kValidationPrefix)) key.remove_prefix(kValidationPrefix.size());
  MetricStyle style{.title = key, .order = kKnownMetrics.size()};
  for (int i = 0; i < std::ssize(kKnownMetrics); ++i) {
    if (kKnownMetrics[i].key != key) continue;
    style = kKnownMetrics[i].style;
    style.order = i;
  }
  return style;
}

std::string MetricStyle::text(double value) const {
  if (!std::isfinite(value)) return "NaN";
  if (is_fraction) return fmt::format("{:.1f}%", 100 * value);
  if (value == 0) return "0";
  const bool is_whole = std::abs(value) >= 999.95 && std::abs(value) < 1e7;
  return is_whole ? fmt::format("{:.0f}", value) : fmt::format("{:#.4g}", value);
}

}  // namespace simclr
