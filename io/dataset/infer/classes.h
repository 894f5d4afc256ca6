// From labels as they are stored to classes numbered from 0.
#pragma once

#include <span>

#include "io/dataset/labels/labels.h"

namespace simclr {

// Those of several shards, which have `sizes` images.
StoredLabels join_labels(std::vector<StoredLabels> shards, std::span<const int64_t> sizes);

// Notes what was done to the numbers, if anything.
Labels number_classes(StoredLabels stored, std::vector<std::string>& notes);

}  // namespace simclr
