#include "io/dataset/formats/tar_images.h"

#include <unistd.h>

#include <mutex>

#include "io/image/decode.h"
#include "io/util/bytes.h"
#include "io/util/limits.h"

namespace simclr {
namespace {

class TarImages : public StoredImages {
 public:
  TarImages(ShardSpec shard, bool stays_open) : shard_(std::move(shard)), stays_open_(stays_open) {}

  int64_t size() const override { return shard_.count; }
  bool sizes_may_vary() const override { return true; }
  std::string name(int64_t index) const override { return std::string((*shard_.items)[index]); }
  std::string where(int64_t index) const override { return shard_.path + ":" + name(index); }

  void read(int64_t index, Detail detail, StoredImage& image) const override {
    const auto [offset, size] = (*shard_.extents)[index];
    if (size > kMaxReadBytes) throw UnreadableImage("is above the limit of 2 GiB");
    const auto bytes = std::make_unique_for_overwrite<std::byte[]>(size);
    const std::span member(bytes.get(), size);
    file()->read(offset, member);
    decode_image(member, detail, image);
  }

 private:
  std::shared_ptr<const File> open() const {
    auto file = std::make_shared<const File>(shard_.path);
    const std::string found = std::to_string(file->size()) + " bytes";
    if (found != shard_.stored) refuse_other_copy(shard_.path, shard_.stored, found);
    file->expect_shuffled_reads();
    return file;
  }

  std::shared_ptr<const File> file() const {
    if (!stays_open_) return open();
    const std::scoped_lock lock(mutex_);
    if (!file_) file_ = open();
    return file_;
  }

  ShardSpec shard_;
  bool stays_open_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const File> file_;
};

}  // namespace

StoredImagesPointer open_tar_images(const ShardSpec& shard, size_t position) {
  return std::make_shared<TarImages>(shard, std::cmp_less(position, ::sysconf(_SC_OPEN_MAX) / 4));
}

}  // namespace simclr
