#pragma once

#include <fmt/format.h>

#include <string>

namespace simclr {

// Such as "27.6 kB".
inline std::string describe_bytes(double count) {
  if (count < 1000) return fmt::format("{:.0f} bytes", count);
  const char* prefix = "kMGTPE";
  for (count /= 1000; count >= 999.95 && prefix[1] != '\0'; count /= 1000) ++prefix;
  return fmt::format("{:.1f} {}B", count, *prefix);
}

}  // namespace simclr
