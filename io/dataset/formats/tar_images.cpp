#include "io/dataset/formats/tar_images.h"

#include <mutex>

#include "io/image/decode.h"
#include "io/util/bytes.h"
#include "io/util/limits.h"

namespace simclr {
namespace {

class TarImages : public StoredImages {
 public:
  explicit TarImages(ShardSpec shard) : shard_(std::move(shard)) {}

  int64_t size() const override { return shard_.count; }
  bool sizes_may_vary() const override { return true; }
  std::string name(int64_t index) const override { return std::string((*shard_.items)[index]); }
  std::string where(int64_t index) const override { return shard_.path + ":" + name(index); }

  void read(int64_t index, Detail detail, StoredImage& image) const override {
    const auto [offset, size] = (*shard_.extents)[index];
    if (size > kMaxReadBytes) throw UnreadableImage("is above the limit of 2 GiB");
    const auto bytes = std::make_unique_for_overwrite<std::byte[]>(size);
    const std::span member(bytes.get(), size);
    file().read(offset, member);
    decode_image(member, detail, image);
  }

 private:
  const File& file() const {
    const std::scoped_lock lock(mutex_);
    if (!file_) {
      auto file = std::make_unique<File>(shard_.path);
      const std::string found = std::to_string(file->size()) + " bytes";
      if (found != shard_.stored) refuse_other_copy(shard_.path, shard_.stored, found);
      file->expect_shuffled_reads();
      file_ = std::move(file);
    }
    return *file_;
  }

  ShardSpec shard_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<const File> file_;
};

}  // namespace

StoredImagesPointer open_tar_images(const ShardSpec& shard) {
  return std::make_shared<TarImages>(shard);
}

}  // namespace simclr
