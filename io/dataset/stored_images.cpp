#include "io/dataset/stored_images.h"

#include <algorithm>
#include <utility>

#include "io/util/refuse.h"

namespace simclr {
namespace {

class Concatenation : public StoredImages {
 public:
  explicit Concatenation(std::vector<StoredImagesPointer> pieces) : pieces_(std::move(pieces)) {
    StoredImage image;
    PixelLayout previous;
    for (const StoredImagesPointer& piece : pieces_) {
      starts_.push_back(size_);
      size_ += piece->size();
      bytes_a_seek_ = std::max(bytes_a_seek_, piece->bytes_a_seek());
      sizes_may_vary_ |= piece->sizes_may_vary();
      if (sizes_may_vary_) continue;
      piece->read(0, Detail::kHeader, image);
      sizes_may_vary_ = previous.height != 0 && (previous.height != image.layout.height ||
                                                 previous.width != image.layout.width);
      previous = image.layout;
    }
  }

  int64_t size() const override { return size_; }
  bool sizes_may_vary() const override { return sizes_may_vary_; }
  int64_t bytes_a_seek() const override { return bytes_a_seek_; }

  void read(int64_t index, Detail detail, StoredImage& image) const override {
    const auto [piece, within] = locate(index);
    piece->read(within, detail, image);
  }
  std::string where(int64_t index) const override {
    const auto [piece, within] = locate(index);
    return piece->where(within);
  }
  std::string name(int64_t index) const override {
    const auto [piece, within] = locate(index);
    return piece->name(within);
  }

 private:
  std::pair<const StoredImages*, int64_t> locate(int64_t index) const {
    const auto start = std::upper_bound(starts_.begin(), starts_.end(), index) - 1;
    return {pieces_[start - starts_.begin()].get(), index - *start};
  }

  std::vector<StoredImagesPointer> pieces_;
  std::vector<int64_t> starts_;
  int64_t size_ = 0;
  int64_t bytes_a_seek_ = 0;
  bool sizes_may_vary_ = false;
};

}  // namespace

StoredImagesPointer concatenate(std::vector<StoredImagesPointer> pieces) {
  if (pieces.size() == 1) return pieces.front();
  return std::make_shared<Concatenation>(std::move(pieces));
}

void read_stored(const StoredImages& images, int64_t index, Detail detail, StoredImage& image) {
  try {
    images.read(index, detail, image);
  } catch (const UnreadableImage& error) {
    throw UnreadableImage(
        fmt::format("{}: {}. Replace or remove it.", images.where(index), error.what()));
  }
}

void refuse_not_finite(const StoredImages& images, int64_t index) {
  refuse(
      images.where(index),
      "has NaN or infinite pixels. Replace them, as numpy.nan_to_num does, or remove the image.");
}

void refuse_other_copy(const std::string& where, const std::string& described,
                       const std::string& found) {
  refuse(where, "rank 0 sees {}, but another rank sees {}. Give every node the same files.",
         described, found);
}

}  // namespace simclr
