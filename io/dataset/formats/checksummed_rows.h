#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "io/dataset/formats/container.h"

namespace simclr {

// The rows of an array that starts at `offset`, where all of `bytes` should have this CRC-32. Rows
// may be read in any order, and the read that completes them throws InputError if it is wrong.
std::shared_ptr<const Rows> checksummed_rows(std::shared_ptr<const Bytes> bytes, int64_t offset,
                                             const ArrayInfo& array, uint32_t checksum,
                                             std::string where);

}  // namespace simclr
