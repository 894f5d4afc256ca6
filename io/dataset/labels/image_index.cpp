#include "io/dataset/labels/image_index.h"

#include "io/dataset/labels/labels.h"
#include "io/util/unicode.h"

namespace simclr {

bool is_image_name(std::string_view name) {
  return is_among(extension_of(name),
                  {"jpg", "jpeg", "jpe", "jfif", "png", "tif", "tiff", "dcm", "dicom", "ppm", "pgm",
                   "bmp", "gif", "webp", "npy", "npz", "h5", "hdf5", "mat"});
}

std::vector<ImageIndex> ImageIndex::shortest(const ImagesToLabel& images, bool folders) {
  constexpr int kDeepestKey = 8;
  std::vector<ImageIndex> indices;
  for (const bool loose : {true, false}) {
    for (int depth = 1; depth <= kDeepestKey; ++depth) {
      ImageIndex index(depth, loose);
      if (!index.fill(images)) continue;
      ImageIndex deeper(depth + 1, loose);
      if (folders && deeper.fill(images)) indices.push_back(std::move(deeper));
      indices.push_back(std::move(index));
      return indices;
    }
  }
  return indices;
}

std::optional<int64_t> ImageIndex::find(std::string_view name) const {
  const auto found = name.empty() ? indices_.end() : indices_.find(key(std::string(name)));
  return found == indices_.end() ? std::nullopt : std::optional(found->second);
}

bool ImageIndex::fill(const ImagesToLabel& images) {
  indices_.reserve(images.count);
  for (int64_t index = 0; index < images.count; ++index) {
    if (!indices_.emplace(key(images.path(index)), index).second) return false;
  }
  return true;
}

std::string ImageIndex::key(std::string path) const {
  std::replace(path.begin(), path.end(), '\\', '/');
  std::string_view above = path;
  for (int level = 0; level < depth_; ++level) above = parent_of(above);
  path.erase(0, above.size());
  if (path.starts_with('/')) path.erase(0, 1);
  if (!loose_) return path;
  if (is_image_name(path)) path.resize(path.rfind('.'));
  // "12e3" is more likely hexadecimal.
  const bool hexadecimal = path.find_first_of("eE") < path.find('.');
  const std::optional<int64_t> number = hexadecimal ? std::nullopt : whole_number(path);
  return number ? std::to_string(*number) : folded(path);
}

}  // namespace simclr
