#include "io/dataset/stored_images.h"

#include <algorithm>
#include <utility>

#include "io/util/refuse.h"

namespace simclr {
namespace {

class Concatenation : public StoredImages {
 public:
  explicit Concatenation(std::vector<StoredImagesPointer> shards) : shards_(std::move(shards)) {
    StoredImage image;
    PixelLayout previous;
    for (const StoredImagesPointer& shard : shards_) {
      starts_.push_back(size_);
      size_ += shard->size();
      bytes_a_seek_ = std::max(bytes_a_seek_, shard->bytes_a_seek());
      sizes_may_vary_ |= shard->sizes_may_vary();
      if (sizes_may_vary_) continue;
      shard->read(0, Detail::kHeader, image);
      sizes_may_vary_ = previous.height != 0 && (previous.height != image.layout.height ||
                                                 previous.width != image.layout.width);
      previous = image.layout;
    }
  }

  int64_t size() const override { return size_; }
  bool sizes_may_vary() const override { return sizes_may_vary_; }
  int64_t bytes_a_seek() const override { return bytes_a_seek_; }

  void read(int64_t index, Detail detail, StoredImage& image) const override {
    const auto [shard, within] = locate(index);
    shard->read(within, detail, image);
  }
  std::string where(int64_t index) const override {
    const auto [shard, within] = locate(index);
    return shard->where(within);
  }
  std::string name(int64_t index) const override {
    const auto [shard, within] = locate(index);
    return shard->name(within);
  }

 private:
  std::pair<const StoredImages*, int64_t> locate(int64_t index) const {
    const auto start = std::upper_bound(starts_.begin(), starts_.end(), index) - 1;
    return {shards_[start - starts_.begin()].get(), index - *start};
  }

  std::vector<StoredImagesPointer> shards_;
  std::vector<int64_t> starts_;
  int64_t size_ = 0;
  int64_t bytes_a_seek_ = 0;
  bool sizes_may_vary_ = false;
};

}  // namespace

StoredImagesPointer concatenate(std::vector<StoredImagesPointer> shards) {
  if (shards.size() == 1) return shards.front();
  return std::make_shared<Concatenation>(std::move(shards));
}

void read_stored(const StoredImages& images, int64_t index, Detail detail, StoredImage& image) {
  image.no_data.reset();
  image.has_bands = image.is_scan = false;
  image.unscaled_bits = 0;
  try {
    images.read(index, detail, image);
  } catch (const MissingDecoder& error) {
    refuse(images.where(index), "{}.", error.what());
  } catch (const UnreadableImage& error) {
    throw UnreadableImage(
        fmt::format("{}: {}. Replace or remove it.", images.where(index), error.what()));
  }
}

std::optional<int> place_of_channel(const StoredImage& image, int channel, int count) {
  if (image.channels() == count) return channel;
  if (std::max(image.channels(), count) > kMostColourChannels || channel >= (count < 3 ? 1 : 3))
    return std::nullopt;
  // A second channel may be alpha, or a stain.
  if (image.channels() == 2 && channel > 0) return std::nullopt;
  return image.layout.colours() == 1 ? 0 : channel;
}

void refuse_not_finite(const StoredImages& images, int64_t index) {
  throw NotFiniteImage(
      images.where(index) +
      ": has NaN or infinite pixels. Replace them, as numpy.nan_to_num does, or remove the image.");
}

void refuse_other_copy(const std::string& where, const std::string& described,
                       const std::string& found) {
  refuse(where, "rank 0 sees {}, but another rank sees {}. Give every node the same files.",
         described, found);
}

}  // namespace simclr
