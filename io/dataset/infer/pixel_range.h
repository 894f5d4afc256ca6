// Which stored values are black and white.
#pragma once

#include "io/dataset/pixel_stats.h"

namespace simclr {

// The sample's extremes, but for hot pixels, stray images and a no-data value.
struct Bulk : PixelRange {
  explicit Bulk(const PixelStats& stats);
  PixelRange core;  // what neighbouring pixels reach in more than a few images
};
// Nothing if the values say nothing of it.
std::optional<PixelRange> infer_range(const PixelStats& stats);
// As before descriptions were saved: by the extremes alone.
std::optional<PixelRange> legacy_range(const PixelStats& stats);
bool is_usual(const PixelRange& range);

}  // namespace simclr
