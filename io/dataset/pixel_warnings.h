#pragma once

#include "io/dataset/pixel_stats.h"

namespace simclr {

// Adds a warning for what the sample shows to be dropped, blank or constant under `spec.pixels`.
// `all` is as PixelSample::measure() gives it.
void warn_of_what_is_not_seen(const StoredImages& images, std::span<const PixelStats> all,
                              DatasetSpec& spec);

}  // namespace simclr
