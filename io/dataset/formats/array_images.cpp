#include "io/dataset/formats/array_images.h"

#include <cmath>

#include "io/image/decode.h"
#include "io/util/sample.h"
#include "io/util/text.h"

namespace simclr {
namespace {

constexpr int64_t kSmallestSquareSide = 4;

// Of [H, W], [H, W, C] or [C, H, W].
PixelLayout layout_of(std::span<const int64_t> shape, ChannelAxis axis) {
  if (shape.size() == 2) return PixelLayout::interleaved(shape[0], shape[1], 1);
  if (shape.size() != 3) throw UnreadableImage("has neither two axes nor three");
  if (axis == ChannelAxis::kAuto) {
    const bool first =
        shape[2] > 4 ? shape[0] <= 4 || shape[1] == shape[2] : shape[0] == 3 && shape[2] % 2 == 0;
    axis = first ? ChannelAxis::kFirst : ChannelAxis::kLast;
  }
  return axis == ChannelAxis::kFirst ? PixelLayout::planar(shape[1], shape[2], shape[0])
                                     : PixelLayout::interleaved(shape[0], shape[1], shape[2]);
}

double roughness(const std::vector<std::byte>& values, const ElementType& type,
                 const PixelLayout& layout) {
  double sum = 0;
  with_numbers(values.data(), type, [&](auto load) {
    for (int y = 1; y < layout.height; ++y) {
      for (int x = 1; x < layout.width; ++x) {
        const double here = load(layout.at(y, x, 0));
        sum += std::abs(here - load(layout.at(y - 1, x, 0))) +
               std::abs(here - load(layout.at(y, x - 1, 0)));
      }
    }
  });
  return sum;
}

// A flattened colour image does not say where its channels are. Read the wrong way, it is rougher.
PixelLayout flattened_layout(const ArrayInfo& array, const Rows& rows, const std::string& where,
                             Opening& opening) {
  if (const int64_t side = square_side(array.shape[1])) {
    return PixelLayout::interleaved(side, side, 1);
  }
  const int64_t side = square_side(array.shape[1] / 3);
  const PixelLayout planar = PixelLayout::planar(side, side, 3);
  const PixelLayout interleaved = PixelLayout::interleaved(side, side, 3);
  if (opening.options.channel_axis != ChannelAxis::kAuto) {
    return opening.options.channel_axis == ChannelAxis::kFirst ? planar : interleaved;
  }
  double as_planar = 0;
  double as_interleaved = 0;
  std::vector<std::byte> values;
  for (const int64_t row : spread_sample(array.rows(), rows.bytes_a_seek() > 0 ? 2 : 32)) {
    rows.read(row, values);
    const ElementType type = make_native(values, array.type);
    as_planar += roughness(values, type, planar);
    as_interleaved += roughness(values, type, interleaved);
  }
  if (as_interleaved < 0.9 * as_planar) return interleaved;
  if (as_planar >= 0.9 * as_interleaved) {
    opening.warn(where +
                 ": its flattened rows are read as three planes, but may be interleaved. Look at "
                 "`trainer preview`, and set --channel-axis first or last.");
  }
  return planar;
}

PixelLayout stack_layout(const ArrayInfo& array, const Rows& rows, const std::string& where,
                         Opening& opening) {
  const PixelLayout layout = array.rank() == 2 ? flattened_layout(array, rows, where, opening)
                                               : layout_of(std::span(array.shape).subspan(1),
                                                           opening.options.channel_axis);
  constexpr std::string_view kContents[] = {"grey", "grey and an ignored channel", "RGB",
                                            "RGB and an ignored alpha"};
  opening.note(fmt::format("Images: {}, {}, read as {}x{} {}{}.", where, array.describe(),
                           layout.width, layout.height, kContents[layout.channels - 1],
                           layout.channels == 1         ? ""
                           : layout.channel_stride == 1 ? ", channels last"
                                                        : ", channels first"));
  if (layout.channels == 2) {
    opening.warn(where + ": only the first of its two channels is used. Store three to use both.");
  }
  return layout;
}

class RowImages : public StoredImages {
 public:
  RowImages(const Container& container, const RowsOfImages& arrays, Opening& opening)
      : where_(container.where(arrays.images->name)),
        type_(arrays.images->type),
        range_(arrays.range),
        encoded_(arrays.encoded),
        packed_(container.is_packed()),
        axis_(opening.options.channel_axis) {
    const ArrayInfo& array = *arrays.images;
    // Before anything is decoded or allocated.
    if (!encoded_ && array.rank() > 2) layout_of(std::span(array.shape).subspan(1), axis_);
    rows_ = container.open_rows(array, opening);
    if (arrays.names != nullptr) {
      names_ = container.open_rows(*arrays.names, opening);
      name_type_ = arrays.names->type;
    }
    if (encoded_) {
      opening.note(fmt::format("Images: {}, one JPEG or PNG a row.", where_));
    } else if (arrays.shapes != nullptr) {
      shapes_ = container.open_rows(*arrays.shapes, opening);
      shape_type_ = arrays.shapes->type;
      opening.note(
          fmt::format("Images: {}, raw pixels in the shapes of {}.", where_, arrays.shapes->name));
    } else {
      layout_ = stack_layout(array, *rows_, where_, opening);
    }
  }

  int64_t size() const override { return range_.count; }
  bool sizes_may_vary() const override { return encoded_ || shapes_; }
  int64_t bytes_a_seek() const override { return rows_->bytes_a_seek(); }

  void read(int64_t index, Detail detail, StoredImage& image) const override {
    const int64_t row = range_.first + index;
    if (encoded_) {
      std::vector<std::byte> file;
      rows_->read(row, file);
      return decode_image(file, detail, image);
    }
    image.full_range = packed_;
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
    return fmt::format("{}[{}]", where_, range_.first + index);
  }

  std::string name(int64_t index) const override {
    if (!names_) return {};
    std::vector<std::byte> bytes;
    names_->read(range_.first + index, bytes);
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
    return layout_of(shape, axis_);
  }

  std::string where_;
  ElementType type_;
  RowRange range_;
  bool encoded_;
  bool packed_;
  ChannelAxis axis_;
  PixelLayout layout_;
  std::shared_ptr<const Rows> rows_;
  std::shared_ptr<const Rows> shapes_;
  ElementType shape_type_;
  std::shared_ptr<const Rows> names_;
  ElementType name_type_;
};

class ArrayImages : public StoredImages {
 public:
  ArrayImages(std::shared_ptr<const Container> container, NameList arrays, ChannelAxis axis)
      : container_(std::move(container)), arrays_(std::move(arrays)), axis_(axis) {
    arrays_.shrink_to_fit();
  }

  int64_t size() const override { return arrays_.size(); }
  bool sizes_may_vary() const override { return true; }
  std::string where(int64_t index) const override { return container_->where(arrays_[index]); }
  std::string name(int64_t index) const override { return std::string(arrays_[index]); }

  void read(int64_t index, Detail detail, StoredImage& image) const override {
    const ArrayInfo array = container_->read_all(name(index), image.values);
    if (array.rank() < 2 || !array.type.is_number()) {
      return decode_image(std::exchange(image.values, {}), detail, image);
    }
    image.full_range = false;
    image.type = make_native(image.values, array.type);
    image.layout = layout_of(array.shape, axis_);
  }

 private:
  std::shared_ptr<const Container> container_;
  NameList arrays_;
  ChannelAxis axis_;
};

}  // namespace

int64_t square_side(int64_t pixels) {
  const int64_t side = std::llround(std::sqrt(std::min<double>(pixels, 0x1p60)));
  return side >= kSmallestSquareSide && side * side == pixels ? side : 0;
}

StoredImagesPointer open_row_images(const Container& container, const RowsOfImages& arrays,
                                    Opening& opening) {
  try {
    return std::make_shared<RowImages>(container, arrays, opening);
  } catch (const UnreadableImage& error) {
    refuse(container.where(arrays.images->name),
           "is {}, so each image {}. Store [N, H, W, C] or [N, C, H, W] with up to four channels, "
           "within the limits.",
           arrays.images->describe(), error.what());
  }
}

StoredImagesPointer open_array_images(std::shared_ptr<const Container> container, NameList arrays,
                                      ChannelAxis axis) {
  return std::make_shared<ArrayImages>(std::move(container), std::move(arrays), axis);
}

}  // namespace simclr
