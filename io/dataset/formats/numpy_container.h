#pragma once

#include <memory>
#include <string>

#include "io/dataset/formats/container.h"

namespace simclr {

// .npy or IDX, gzipped or not.
std::shared_ptr<const Container> open_single_array(const std::string& path);

std::shared_ptr<const Container> open_npz(const std::string& path);

}  // namespace simclr
