#include "io/dataset/formats/image_files.h"

#include "io/dataset/image_source.h"
#include "io/image/decode.h"
#include "io/util/bytes.h"
#include "io/util/file_system.h"

namespace simclr {
namespace {

// Headers are nearly always within this, thumbnails and colour profiles included.
constexpr int64_t kHeaderBytes = 128 << 10;

class ImageFiles : public StoredImages {
 public:
  explicit ImageFiles(const ShardSpec& shard) : root_(shard.path), names_(shard.items) {}

  int64_t size() const override { return names_->size(); }
  bool sizes_may_vary() const override { return true; }
  std::string name(int64_t index) const override { return std::string((*names_)[index]); }
  std::string where(int64_t index) const override { return root_ + name(index); }

  void read(int64_t index, Detail detail, StoredImage& image) const override {
    if (detail == Detail::kHeader) {
      try {
        return decode(index, detail, /*whole_file=*/false, image);
      } catch (const UnreadableImage&) {
        // The header may be a long one.
      }
    }
    decode(index, detail, /*whole_file=*/true, image);
  }

 private:
  void decode(int64_t index, Detail detail, bool whole_file, StoredImage& image) const {
    const std::string path = where(index);
    std::span<std::byte> bytes;
    try {
      const File file(path);
      bytes = room_for_file(whole_file ? file.size() : std::min(file.size(), kHeaderBytes), image);
      file.read(0, bytes);
    } catch (const UnreadableImage&) {
      throw;
    } catch (const InputError& error) {
      if (dynamic_cast<const FileAccessError*>(&error) != nullptr &&
          dynamic_cast<const MissingFileError*>(&error) == nullptr) {
        throw;
      }
      const std::string message = std::string(error.what()).substr(path.size() + 2);
      throw UnreadableImage(message.substr(0, message.find(". ")));
    }
    decode_in_place(bytes, detail, image);
  }

  std::string root_;
  std::shared_ptr<const NameList> names_;
};

}  // namespace

StoredImagesPointer open_image_files(const ShardSpec& shard) {
  return std::make_shared<ImageFiles>(shard);
}

}  // namespace simclr
