// Labels from the arrays of a container.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/dataset/formats/container.h"
#include "io/dataset/labels/labels.h"
#include "io/dataset/opening.h"

namespace simclr {

struct LabelSearch {
  int64_t images = 0;     // how many labels there must be
  std::string wanted;     // an array, group or split that the user named, or empty
  std::string beside;     // the images' array or file, whose split and group are preferred
  bool own_file = false;  // whether the images are in this container, so that labels may be absent
};

// Throws InputError if they are ambiguous or of another length.
StoredLabels find_labels(const Container& container, const std::vector<ArrayInfo>& arrays,
                         const LabelSearch& search, Opening& opening);

// The arrays that PART means: one by its name, those in a group, or those of a split.
std::vector<const ArrayInfo*> select_part(const std::vector<ArrayInfo>& arrays,
                                          std::string_view part);

std::string describe_arrays(const std::vector<const ArrayInfo*>& arrays);

}  // namespace simclr
