#pragma once

#include "app/compare/neighbours.h"
#include "app/compare/sample_views.h"

namespace simclr {

// The comparison as one HTML page, which has no script and loads nothing.
std::string comparison_page(std::span<const RecordedRun> runs, const SampleViews& views,
                            const Neighbours& neighbours);

}  // namespace simclr
