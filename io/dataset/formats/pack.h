// Any data set as one HDF5 file from which a shuffled image is a single read.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "io/dataset/dataset.h"

namespace simclr {

// The side that images of mixed sizes get unless one is given.
inline constexpr int kDefaultPackedSide = 256;

// After each block, on the calling thread. If it throws, nothing is written. The count starts
// again if a write meets a transient error.
using PackReport = std::function<void(int64_t images_done, std::span<const ReadWarning>)>;

// Each image becomes a square of `side`; 0 keeps a size that the images share.
ImageFormat packed_format(const Dataset& data, int side);

// Atomically. A stand-in for an unreadable image brings its own label and name.
void pack_dataset(const Dataset& data, const std::string& path, int side, Resize how,
                  const PackReport& report);

}  // namespace simclr
