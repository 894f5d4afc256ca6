// Which stored channels the network sees.
#pragma once

#include "io/dataset/formats/packing.h"
#include "io/dataset/infer/infer.h"
#include "io/dataset/pixel_stats.h"

namespace simclr {

// From the user's choice, the training data's, or the count. `spec` gets any warning. Throws
// InputError.
ChannelChoice choose_channels(const PixelStats& headers, const Packing& packing,
                              const OpenOptions& options, DatasetSpec& spec);

}  // namespace simclr
