#include "io/dataset/formats/array_images.h"

#include "io/dataset/formats/axes.h"
#include "io/image/decode.h"
#include "io/util/text.h"

namespace simclr {
namespace {

class RowImages : public StoredImages {
 public:
  RowImages(const Container& container, const ShardSpec& shard, OpenContext& context)
      : where_(container.where(shard.array)),
        first_(shard.first),
        count_(shard.count),
        encoded_(shard.storage == Storage::kEncodedRows),
        packed_(container.is_packed()),
        axes_(shard.axes) {
    const std::vector<ArrayInfo> arrays = container.list();
    const auto named = [&](const std::string& name) -> const ArrayInfo& {
      for (const ArrayInfo& array : arrays) {
        if (array.name == name) return array;
      }
      refuse_other_copy(container.where(name), "an array", "none");
    };
    const ArrayInfo& array = named(shard.array);
    if (array.describe() != shard.stored) refuse_other_copy(where_, shard.stored, array.describe());
    type_ = array.type;
    if (shard.storage == Storage::kPixelRows) {
      layout_ = layout_of(axes_, std::span(array.shape).subspan(1));
    }
    rows_ = container.open_rows(array, context);
    if (!shard.names.empty()) {
      names_ = container.open_rows(named(shard.names), context);
      name_type_ = named(shard.names).type;
    }
    if (shard.storage == Storage::kRaggedRows) {
      shapes_ = container.open_rows(named(shard.shapes), context);
      shape_type_ = named(shard.shapes).type;
    }
  }

  int64_t size() const override { return count_; }
  bool sizes_may_vary() const override { return encoded_ || shapes_; }
  int64_t bytes_a_seek() const override { return rows_->bytes_a_seek(); }

  void read(int64_t index, Detail detail, StoredImage& image) const override {
    const int64_t row = first_ + index;
    if (encoded_) {
      std::vector<std::byte> file;
      rows_->read(row, file);
      return decode_image(file, detail, image);
    }
    image.full_range = packed_;
    image.has_padding = false;
    image.layout = shapes_ ? own_layout(row) : layout_;
    image.type = make_native({}, type_);
    if (detail == Detail::kHeader) return;
    rows_->read(row, image.values);
    make_native(image.values, type_);
    const PixelLayout& layout = image.layout;
    if (std::ssize(image.values) != type_.bytes * layout.height * layout.width * layout.channels) {
      throw UnreadableImage("does not have as many values as its shape says");
    }
  }

  std::string where(int64_t index) const override {
    return fmt::format("{}[{}]", where_, first_ + index);
  }

  std::string name(int64_t index) const override {
    if (!names_) return {};
    std::vector<std::byte> bytes;
    names_->read(first_ + index, bytes);
    return decode_text(bytes, name_type_);
  }

 private:
  PixelLayout own_layout(int64_t row) const {
    std::vector<std::byte> bytes;
    shapes_->read(row, bytes);
    std::vector<int64_t> shape(bytes.size() / shape_type_.bytes);
    with_numbers(bytes.data(), make_native(bytes, shape_type_), [&](auto load) {
      for (size_t i = 0; i < shape.size(); ++i) shape[i] = std::min(load(i), 0x1p40);
    });
    return layout_of(axes_, shape);
  }

  std::string where_;
  ElementType type_;
  int64_t first_;
  int64_t count_;
  bool encoded_;
  bool packed_;
  std::string axes_;
  PixelLayout layout_;
  std::shared_ptr<const Rows> rows_;
  std::shared_ptr<const Rows> shapes_;
  ElementType shape_type_;
  std::shared_ptr<const Rows> names_;
  ElementType name_type_;
};

// Files of one image are opened as they are read, since there may be millions.
class ArrayImages : public StoredImages {
 public:
  explicit ArrayImages(const ShardSpec& shard)
      : shard_(shard),
        container_(shard.storage == Storage::kImageArrays ? open_container(shard.path) : nullptr) {}

  int64_t size() const override { return shard_.count; }
  bool sizes_may_vary() const override { return true; }
  std::string name(int64_t index) const override { return std::string((*shard_.items)[index]); }
  std::string where(int64_t index) const override {
    return container_ ? container_->where(name(index)) : shard_.path + name(index);
  }

  void read(int64_t index, Detail detail, StoredImage& image) const override {
    const ArrayInfo array =
        container_ ? container_->read_all(name(index), image.values)
                   : open_container(where(index))->read_all(shard_.array, image.values);
    if (array.rank() < 2 || !array.type.is_number()) {
      return decode_image(std::exchange(image.values, {}), detail, image);
    }
    image.full_range = image.has_padding = false;
    image.type = make_native(image.values, array.type);
    image.layout = layout_of(shard_.axes, array.shape);
  }

 private:
  ShardSpec shard_;
  std::shared_ptr<const Container> container_;
};

}  // namespace

std::shared_ptr<const Container> open_container(const std::string& path) {
  std::shared_ptr<const Container> container = open_container(path, kind_of_file(path));
  if (!container) refuse(path, "is not HDF5, NumPy or IDX. Check that it is the right file.");
  return container;
}

std::string describe_arrays(const std::vector<const ArrayInfo*>& arrays) {
  std::vector<std::string> lines;
  lines.reserve(arrays.size());
  for (const ArrayInfo* array : arrays) {
    lines.push_back(array->name.empty() ? array->describe()
                                        : fmt::format("{} ({})", array->name, array->describe()));
  }
  return listed(lines);
}

StoredImagesPointer open_row_images(const ShardSpec& shard, OpenContext& context) {
  return std::make_shared<RowImages>(*open_container(shard.path), shard, context);
}

StoredImagesPointer open_array_images(const ShardSpec& shard) {
  return std::make_shared<ArrayImages>(shard);
}

}  // namespace simclr
