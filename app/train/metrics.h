// An objective's metrics, by name.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

namespace simclr {

using Metrics = std::vector<std::pair<std::string, double>>;

// As in "loss 4.1234  top1 12.3%". The others are only logged.
inline std::string describe(const Metrics& metrics) {
  std::string text;
  for (const auto& [name, value] : metrics) {
    if (name == "loss") text += fmt::format("loss {:.4f}", value);
    if (name == "top1") text += fmt::format("  top1 {:.1f}%", 100 * value);
  }
  return text;
}

}  // namespace simclr
