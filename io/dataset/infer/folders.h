// What a folder holds: images, or files of arrays.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/dataset/labels/labels.h"
#include "io/util/name_list.h"
#include "io/dataset/opening.h"

namespace simclr {

struct FolderListing {
  std::string root;  // ends in a slash; the names are relative to it
  NameList images;   // in torchvision's order
  StoredLabels labels;
  std::vector<std::string> array_files;  // when there are no images
  bool part_is_used = false;             // else it is for the array files
};

// One process walks the folder, for all. Throws InputError if it has neither.
FolderListing list_folder(const std::string& path, const std::string& part, Opening& opening);

}  // namespace simclr
