#pragma once

#include <cstdint>
#include <string>

#include "io/dataset/formats/container.h"
#include "io/util/bytes.h"

namespace simclr {

struct ArrayHeader {
  ArrayInfo array;
  bool fortran_order = false;
  int64_t bytes = 0;  // of the header
};

// Reads the header of NumPy's .npy (versions 1 to 3) or of IDX, and leaves the stream at the
// values. Pickled objects and records have the kind kOther. Throws InputError.
ArrayHeader read_array_header(const Stream& stream, const std::string& where);

}  // namespace simclr
