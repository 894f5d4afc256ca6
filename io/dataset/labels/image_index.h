// Finds an image by the end of its path.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace simclr {

struct ImagesToLabel {
  int64_t count = 0;
  std::function<std::string(int64_t)> path;  // empty strings if the images have no names
};

// By its extension. A list may still name the files from which the images were converted.
bool is_image_name(std::string_view name);

class ImageIndex {
 public:
  // The index with the shortest keys that tell all images apart; none if there is no such. With
  // `folders`, one with a folder more comes before it, which tells train/1.jpg from test/1.jpg.
  static std::vector<ImageIndex> shortest(const ImagesToLabel& images, bool folders);

  std::optional<int64_t> find(std::string_view name) const;

 private:
  // A loose key ignores letter case, the extension, and the leading zeros that a spreadsheet drops.
  ImageIndex(int depth, bool loose) : depth_(depth), loose_(loose) {}

  // False if two images have one key.
  bool fill(const ImagesToLabel& images);
  std::string key(std::string path) const;

  int depth_;
  bool loose_;
  std::unordered_map<std::string, int64_t> indices_;
};

}  // namespace simclr
