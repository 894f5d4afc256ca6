#pragma once

#include <memory>
#include <string>

#include "io/dataset/formats/container.h"
#include "io/dataset/labels/labels.h"
#include "io/dataset/opening.h"

namespace simclr {

enum class OwnLabels : uint8_t { kIgnore, kFind };

// Finds the images of a container, by shape and by name, within `part` if that is not empty. Finds
// their labels too: in the array that --labels names, or else by themselves.
Piece discover_images(const std::shared_ptr<const Container>& container, const std::string& part,
                      OwnLabels own_labels, Opening& opening);

}  // namespace simclr
