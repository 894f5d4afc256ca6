// What a packed file says of the data that it was made from. docs/large-data.md gives the format.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/dataset/spec.h"

namespace simclr {

struct Packing {
  struct Channel {
    int source_channel = 0;
    std::optional<TypedRange> from;
  };

  // Of a stored channel.
  int source_channel(int channel) const {
    return bands.empty() ? channel : bands[channel].source_channel;
  }
  std::optional<TypedRange> range_of(int channel) const {
    return bands.empty() ? from : bands[channel].from;
  }

  bool packed = false;
  std::optional<TypedRange> from;
  std::optional<Resize> resize;
  // The rest is of format 2, whose channels were chosen and not made RGB.
  std::vector<Channel> bands;
  int source_channels = 0;
  bool rgb = true;
};

// The root attributes that keep `from`, `resize`, and the rest.
inline constexpr const char* kPackedFromAttribute = "source_pixels";
inline constexpr const char* kPackedResizeAttribute = "resize";
inline constexpr const char* kPackedBandsAttribute = "source_channels";

// Of shards whose pixels span their type's range, and have this many channels. Adds to `spec`'s
// warnings. Throws InputError.
Packing read_packing(DatasetSpec& spec, int channels);

}  // namespace simclr
