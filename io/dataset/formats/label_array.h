// Labels from one array of a container.
#pragma once

#include <span>

#include "io/dataset/formats/container.h"
#include "io/dataset/labels/labels.h"

namespace simclr {

// As [N], [N, 1, ...] or, as MATLAB and some courses store them, [1, N].
bool is_list_of(const ArrayInfo& array, int64_t count);

// Whole numbers or one-hot rows; nothing if the values are not classes. `other_splits`
// hold the same labels of other images.
std::optional<StoredLabels> read_label_array(const Container& container, const ArrayInfo& array,
                                             std::span<const ArrayInfo* const> other_splits,
                                             int64_t images, OpenContext& context);

}  // namespace simclr
