#pragma once

#include <memory>
#include <string>

#include "io/dataset/formats/container.h"

namespace simclr {

// The root attribute that marks the files of `trainer pack`, and its highest value.
inline constexpr const char* kPackedVersionAttribute = "packed_format_version";
inline constexpr int64_t kPackedVersion = 2;

std::shared_ptr<const Container> open_hdf5_container(const std::string& path);

}  // namespace simclr
