// HDF5 gives the fill value, and no error, for a chunk that was never written, for a virtual source
// that it cannot open, and past the end of an external raw file. This check finds these
// beforehand, in time proportional to the chunks and the mappings.
#pragma once

#include <string>
#include <vector>

#include "io/dataset/formats/hdf5_array.h"

namespace simclr {

struct StorageReport {
  std::vector<std::string> files;  // the others that values come from, at any depth
  // Whole messages, or empty.
  std::string fault;  // the array cannot be used
  std::string gaps;   // some of its rows have no stored values
  std::string doubt;  // some look as if they had none
};

// A contiguous array is allocated whole by its first write, and so is a chunk. Only the values can
// then show that the writer stopped early.
enum class CheckDepth : uint8_t { kMetadata, kLastRows };

StorageReport check_storage(const Hdf5Array& array, CheckDepth depth = CheckDepth::kMetadata);

}  // namespace simclr
