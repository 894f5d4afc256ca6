// Tells a sound HDF5 file that this build cannot read from a damaged one.
#pragma once

#include <string>
#include <string_view>

namespace simclr::hdf5 {

// Whether last_error() speaks of a structure that a later release of HDF5 introduced.
bool means_newer_format(std::string_view cause);
// The cause and the cure, to follow the name of the file or the array.
std::string explain_newer_format();

// Whether the file is marked as open for writing. Only the format of HDF5 1.10 and later, which
// SWMR needs, keeps that mark reliably.
bool is_left_open(const std::string& path);

// Why H5Fopen has failed with this last_error(), and the cure.
std::string explain_failed_open(const std::string& path, const std::string& cause);

}  // namespace simclr::hdf5
