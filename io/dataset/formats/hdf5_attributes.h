#pragma once

#include <string>
#include <vector>

#include "io/hdf5/handles.h"

namespace simclr {

// The strings, of fixed or variable length, in an attribute of a file or a dataset. None if it is
// absent or is not text.
std::vector<std::string> texts_of_attribute(const hdf5::Handle& object, const char* name,
                                            const std::string& where);

}  // namespace simclr
