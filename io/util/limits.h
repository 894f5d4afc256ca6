// Checked against what a header claims, before anything is allocated. docs/large-data.md lists
// them.
#pragma once

#include <cstdint>

namespace simclr {

inline constexpr int64_t kMaxImages = 2'000'000'000;
inline constexpr int64_t kMaxImageSide = 65'535;
inline constexpr int64_t kMaxImagePixels = int64_t{1} << 28;
inline constexpr int64_t kMaxStoredChannels = 1024;
inline constexpr int64_t kMaxClasses = 1'000'000;
// The most that is read at once: an image as it is stored, a table of labels.
inline constexpr int64_t kMaxReadBytes = int64_t{1} << 31;

}  // namespace simclr
