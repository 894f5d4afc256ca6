// TIFF through libtiff, which decompresses strips and tiles and puts them into this machine's byte
// order. The samples keep their stored type.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>

#include "io/image/decoders.h"
#include "io/image/orientation.h"
#include "io/image/tiff_file.h"
#include "io/image/tiff_stack.h"
#include "io/util/limits.h"

namespace simclr {
namespace {

std::string name_of_unread_compression(int code) {
  switch (code) {
    case 33003:
    case 33004:
    case 33005:
    case 34712:
      return "JPEG 2000 compression";
    case 50002:
    case 52546:
      return "JPEG XL compression";
    case 22610:
    case 34934:
      return "JPEG XR compression";
    default:
      return fmt::format("compression {}", code);
  }
}

std::string name_of_colour_space(int photometric) {
  switch (photometric) {
    case PHOTOMETRIC_PALETTE:
      return "palette colour";
    case PHOTOMETRIC_SEPARATED:
      return "CMYK or other inks";
    case PHOTOMETRIC_YCBCR:
      return "YCbCr";
    case PHOTOMETRIC_CIELAB:
    case PHOTOMETRIC_ICCLAB:
    case PHOTOMETRIC_ITULAB:
      return "Lab colour";
    case PHOTOMETRIC_CFA:
      return "a camera's raw mosaic";
    default:
      return fmt::format("photometric interpretation {}", photometric);
  }
}

// What the pages of one image must agree in.
struct PageFormat {
  explicit PageFormat(const TiffFile& file)
      : height(file.field<uint32_t>(TIFFTAG_IMAGELENGTH, 0)),
        width(file.field<uint32_t>(TIFFTAG_IMAGEWIDTH, 0)),
        samples(file.field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1)),
        bits(file.field<uint16_t>(TIFFTAG_BITSPERSAMPLE, 1)),
        number(file.field<uint16_t>(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT)),
        photometric(file.field<uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK)),
        planar(file.field<uint16_t>(TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG) ==
               PLANARCONFIG_SEPARATE) {}

  ElementType type() const {
    using Kind = ElementType::Kind;
    const bool whole_bytes = bits == 8 || bits == 16 || bits == 32 || bits == 64;
    if (number == SAMPLEFORMAT_IEEEFP && whole_bytes && bits > 8) return {Kind::kFloat, bits / 8};
    if (number == SAMPLEFORMAT_INT && whole_bytes) return {Kind::kSigned, bits / 8};
    if (number == SAMPLEFORMAT_UINT || number == SAMPLEFORMAT_VOID) {
      if (whole_bytes || (bits > 0 && bits < 16)) return {Kind::kUnsigned, (bits + 7) / 8};
    }
    refuse_tiff(number > SAMPLEFORMAT_VOID ? "of complex numbers"
                                           : fmt::format("of {}-bit samples", bits));
  }

  bool operator==(const PageFormat&) const = default;

  int64_t height;
  int64_t width;
  int samples;
  int bits;
  int number;
  int photometric;
  bool planar;
};

// The offsets of the pages that are neither overviews nor masks.
std::vector<uint64_t> full_pages(const TiffFile& file) {
  std::vector<uint64_t> pages;
  std::optional<PageFormat> first;
  while (true) {
    const PageFormat page(file);
    const auto role = file.field<uint32_t>(TIFFTAG_SUBFILETYPE, 0);
    if ((role & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) == 0) {
      if (!first) first = page;
      if (page != *first)
        refuse_tiff("whose pages differ in size or type, and are not marked as overviews");
      pages.push_back(TIFFCurrentDirOffset(file.get()));
    }
    if (TIFFLastDirectory(file.get()) != 0) break;
    file.check(TIFFReadDirectory(file.get()) != 0);
  }
  if (pages.empty()) refuse_tiff("whose pages are all thumbnails, as in a camera's raw file");
  return pages;
}

// GDAL writes it as text, which is not always exact.
std::optional<double> no_data_of(const TiffFile& file, const ElementType& type) {
  const std::string text = file.text(TIFFTAG_GDAL_NODATA);
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (end == text.c_str()) return std::nullopt;
  if (type != kFloat32 || !std::isfinite(value)) return value;
  if (std::abs(value) > 0.99999 * FLT_MAX) return std::copysign(double{FLT_MAX}, value);
  return static_cast<float>(value);
}

class TiffDecoder {
 public:
  TiffDecoder(std::span<const std::byte> encoded, StoredImage& image)
      : encoded_(encoded),
        file_(encoded),
        pages_(full_pages(file_)),
        page_(turn_to(pages_[0])),
        image_(image) {}

  void decode(Detail detail) {
    if (file_.field<uint32_t>(TIFFTAG_IMAGEDEPTH, 1) > 1) refuse_tiff("that holds a volume");
    // MetaMorph's STK lists only its first plane, and has an entry for each in this tag.
    if (const int64_t planes = file_.count_of_private_tag(33629); planes > 1)
      refuse_stack(planes, "planes");
    const std::string description = file_.text(TIFFTAG_IMAGEDESCRIPTION);
    const std::vector<int64_t> order =
        pages_of_channels(description, std::ssize(pages_), page_.samples);
    const int orientation = file_.field<uint16_t>(TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT);
    // That is how ImageJ saves an inverted lookup table, which leaves the values as they are.
    if (page_.photometric == PHOTOMETRIC_MINISWHITE && description.starts_with("ImageJ="))
      page_.photometric = PHOTOMETRIC_MINISBLACK;
    const bool rendered = needs_rendering(description);
    const int64_t channels = rendered ? 4 : std::ssize(order) * page_.samples;
    const bool planes = !rendered && (page_.planar || order.size() > 1);
    const PixelLayout stored = planes
                                   ? PixelLayout::planar(page_.height, page_.width, channels)
                                   : PixelLayout::interleaved(page_.height, page_.width, channels);
    image_.type = rendered ? kUint8 : page_.type();
    image_.has_padding = rendered;
    image_.has_bands = !rendered && page_.photometric != PHOTOMETRIC_RGB;
    image_.full_range = image_.type == kUint8 && (rendered || page_.bits < 8 || channels == 3);
    image_.layout = upright(stored, orientation);
    image_.no_data = rendered ? std::nullopt : no_data_of(file_, image_.type);
    if (detail == Detail::kHeader) return;

    if (encoded_.data() == image_.values.data()) {
      if (!rendered && leave_in_place(order, stored, orientation)) return;
      taken_ = std::exchange(image_.values, {});
    }
    image_.allocate();
    if (rendered) return render(orientation);
    std::byte* out = image_.values.data();
    const int planes_a_page = page_.planar ? page_.samples : 1;
    for (const int64_t page : order) {
      turn_to(pages_[page]);
      for (int plane = 0; plane < planes_a_page; ++plane) {
        read_plane(plane, out);
        out += image_.values.size() / (order.size() * planes_a_page);
      }
    }
    if (page_.photometric == PHOTOMETRIC_MINISWHITE || page_.bits < 8) make_white_highest();
  }

 private:
  PageFormat turn_to(uint64_t offset) const {
    if (TIFFCurrentDirOffset(file_.get()) != offset)
      file_.check(TIFFSetSubDirectory(file_.get(), offset) != 0);
    const auto compression = file_.field<uint16_t>(TIFFTAG_COMPRESSION, COMPRESSION_NONE);
    if (TIFFIsCODECConfigured(compression) == 0) {
      const TIFFCodec* codec = TIFFFindCODEC(compression);
      if (codec == nullptr) refuse_tiff("with " + name_of_unread_compression(compression));
      throw MissingDecoder(fmt::format(
          "is a TIFF with {} compression, which this libtiff lacks. Save it with Deflate or LZW",
          codec->name));
    }
    if (compression != COMPRESSION_JPEG) return PageFormat(file_);
    PageFormat page(file_);
    if (page.bits != 8) refuse_tiff(fmt::format("with {}-bit JPEG compression", page.bits));
    if (page.photometric == PHOTOMETRIC_YCBCR && !page.planar) {
      file_.check(TIFFSetField(file_.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB) != 0);
      page.photometric = PHOTOMETRIC_RGB;
    }
    return page;
  }

  // Of the current page's plane, if it is one run of plain samples within the file.
  std::optional<int64_t> offset_of_plain_plane(int plane, int64_t bytes) const {
    TIFF* tiff = file_.get();
    if (TIFFIsTiled(tiff) != 0 || TIFFIsMSB2LSB(tiff) == 0 ||
        file_.field<uint16_t>(TIFFTAG_COMPRESSION, COMPRESSION_NONE) != COMPRESSION_NONE) {
      return std::nullopt;
    }
    const uint32_t first = TIFFComputeStrip(tiff, 0, plane);
    const uint64_t start = TIFFGetStrileOffset(tiff, first);
    const int64_t step = TIFFStripSize(tiff);
    if (step <= 0 || start == 0 || start > encoded_.size() || start + bytes > encoded_.size())
      return std::nullopt;
    for (int64_t done = 0, strip = first; done < bytes; done += step, ++strip) {
      if (TIFFGetStrileOffset(tiff, strip) != start + done ||
          std::cmp_less(TIFFGetStrileByteCount(tiff, strip), std::min(step, bytes - done))) {
        return std::nullopt;
      }
    }
    return start;
  }

  // Evenly spaced planes of plain samples are only another layout of the file's bytes.
  bool leave_in_place(std::span<const int64_t> order, PixelLayout layout, int orientation) {
    const int64_t element = image_.type.bytes;
    const bool swapped = element > 1 && TIFFIsByteSwapped(file_.get()) != 0;
    if (page_.bits % 8 != 0 || page_.photometric == PHOTOMETRIC_MINISWHITE ||
        (swapped && element != 2))
      return false;
    const int64_t bytes = layout.height * layout.row_stride * element;
    std::vector<int64_t> offsets;
    for (const int64_t page : order) {
      turn_to(pages_[page]);
      for (int plane = 0; plane < (page_.planar ? page_.samples : 1); ++plane) {
        const std::optional<int64_t> offset = offset_of_plain_plane(plane, bytes);
        if (!offset || *offset % element != 0) return false;
        offsets.push_back(*offset);
      }
    }
    const int64_t spacing = offsets.size() > 1 ? offsets[1] - offsets[0] : bytes;
    for (size_t i = 1; i < offsets.size(); ++i) {
      if (offsets[i] - offsets[i - 1] != spacing || spacing < bytes) return false;
    }
    file_.check(true);
    layout.origin = offsets[0] / element;
    if (offsets.size() > 1) layout.channel_stride = spacing / element;
    image_.layout = upright(layout, orientation);
    if (!swapped) return true;
    for (const int64_t offset : offsets) {
      auto* words = reinterpret_cast<uint16_t*>(&image_.values[offset]);
#pragma omp simd
      for (int64_t i = 0; i < bytes / 2; ++i) words[i] = words[i] << 8 | words[i] >> 8;
    }
    return true;
  }

  // Whether the samples are not the pixels' intensities.
  bool needs_rendering(std::string_view description) const {
    switch (page_.photometric) {
      case PHOTOMETRIC_MINISWHITE:
        if (page_.type().kind != ElementType::Kind::kUnsigned || page_.samples > 1)
          refuse_tiff("in which zero is white, of signed values, floats or several samples");
        return false;
      case PHOTOMETRIC_MINISBLACK:
      case PHOTOMETRIC_RGB:
        return false;
      case PHOTOMETRIC_PALETTE:
        if (describes_microscopy(description)) return false;
        [[fallthrough]];
      case PHOTOMETRIC_SEPARATED:
      case PHOTOMETRIC_YCBCR:
        if (char cause[1024];
            pages_.size() == 1 && page_.bits <= 8 && TIFFRGBAImageOK(file_.get(), cause) != 0)
          return true;
        [[fallthrough]];
      default:
        refuse_tiff(fmt::format("of {}-bit samples in {}", page_.bits,
                                name_of_colour_space(page_.photometric)));
    }
  }

  // Asked for the file's own orientation, libtiff flips nothing.
  void render(int orientation) {
    auto* pixels = reinterpret_cast<uint32_t*>(image_.values.data());
    file_.read_pixels([&] {
      return TIFFReadRGBAImageOriented(file_.get(), page_.width, page_.height, pixels, orientation,
                                       /*stop on error*/ 1) != 0;
    });
  }

  // A strip is a tile as wide as the image, except that the last is not padded.
  void read_plane(int plane, std::byte* out) {
    TIFF* tiff = file_.get();
    const bool tiled = TIFFIsTiled(tiff) != 0;
    const int64_t width = tiled ? file_.field<uint32_t>(TIFFTAG_TILEWIDTH, 0) : page_.width;
    const int64_t height =
        tiled ? file_.field<uint32_t>(TIFFTAG_TILELENGTH, 0)
              : std::min<int64_t>(file_.field<uint32_t>(TIFFTAG_ROWSPERSTRIP, ~0U), page_.height);
    file_.check(width > 0 && height > 0);
    const int64_t samples = page_.planar ? 1 : page_.samples;
    const int64_t block_row = (width * samples * page_.bits + 7) / 8;
    const int64_t pixel = samples * image_.type.bytes;
    if (block_row > kMaxReadBytes / height) refuse_tiff("with tiles above the limit of 2 GiB");
    const bool in_place = !tiled && page_.bits % 8 == 0;
    const auto buffer =
        std::make_unique_for_overwrite<std::byte[]>(in_place ? 0 : height * block_row);

    for (int64_t top = 0; top < page_.height; top += height) {
      for (int64_t left = 0; left < page_.width; left += width) {
        const int64_t rows = std::min(height, page_.height - top);
        std::byte* corner = out + (top * page_.width + left) * pixel;
        const std::span<std::byte> block(in_place ? corner : buffer.get(),
                                         (tiled ? height : rows) * block_row);
        read_block(
            tiled ? TIFFComputeTile(tiff, left, top, 0, plane) : TIFFComputeStrip(tiff, top, plane),
            block);
        for (int64_t y = 0; y < rows && !in_place; ++y) {
          copy_samples(&block[y * block_row], std::min(width, page_.width - left) * samples,
                       corner + y * page_.width * pixel);
        }
      }
    }
  }

  void read_block(uint32_t index, std::span<std::byte> block) {
    TIFF* tiff = file_.get();
    if (TIFFGetStrileOffset(tiff, index) == 0 && TIFFGetStrileByteCount(tiff, index) == 0)
      return fill_unwritten(block);
    const auto read = TIFFIsTiled(tiff) != 0 ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
    file_.read_pixels(
        [&] { return read(tiff, index, block.data(), std::ssize(block)) == std::ssize(block); });
  }

  // A sparse GeoTIFF leaves out the blocks that hold only the no-data value, or else zeros.
  void fill_unwritten(std::span<std::byte> block) const {
    file_.check(true);
    const double value = page_.bits % 8 == 0 ? image_.no_data.value_or(0) : 0;
    const auto fill = [&](auto element) {
      // This takes an integer's low bytes.
      const int64_t bytes = image_.type.bytes;
      for (int64_t at = 0; at < std::ssize(block); at += bytes)
        std::memcpy(&block[at], &element, std::min(bytes, std::ssize(block) - at));
    };
    if (image_.type.is_integer()) return fill(std::abs(value) < 0x1p63 ? std::llround(value) : 0);
    if (image_.type.bytes == 2) return fill(to_fp16(static_cast<float>(value)));
    if (image_.type.bytes == 4) return fill(static_cast<float>(value));
    fill(value);
  }

  // Samples that do not fill their bytes are packed from the highest bit.
  void copy_samples(const std::byte* in, int64_t count, std::byte* out) const {
    if (page_.bits % 8 == 0) {
      std::copy_n(in, count * image_.type.bytes, out);
      return;
    }
    uint32_t pending = 0;
    int pending_bits = 0;
    for (int64_t i = 0; i < count; ++i, out += image_.type.bytes) {
      for (; pending_bits < page_.bits; pending_bits += 8)
        pending = pending << 8 | std::to_integer<uint32_t>(*in++);
      pending_bits -= page_.bits;
      const uint16_t sample = pending >> pending_bits & ((1U << page_.bits) - 1);
      std::memcpy(out, &sample, image_.type.bytes);
    }
  }

  // And fewer than 8 bits are stretched to 8.
  void make_white_highest() const {
    const uint64_t highest = ~uint64_t{0} >> (64 - page_.bits);
    const auto mapped = [&](uint64_t sample) {
      if (page_.photometric == PHOTOMETRIC_MINISWHITE) sample = highest - sample;
      return page_.bits < 8 ? sample * 255 / highest : sample;
    };
    for (size_t at = 0; at < image_.values.size(); at += image_.type.bytes) {
      uint64_t sample = 0;
      std::memcpy(&sample, &image_.values[at], image_.type.bytes);
      sample = mapped(sample);
      std::memcpy(&image_.values[at], &sample, image_.type.bytes);
    }
    if (std::optional<double>& mark = image_.no_data;
        mark && *mark >= 0 && *mark < std::exp2(page_.bits)) {
      mark = mapped(static_cast<uint64_t>(*mark));
    }
  }

  std::span<const std::byte> encoded_;
  std::vector<std::byte> taken_;  // the file, if it was in the image's memory and cannot stay
  TiffFile file_;
  std::vector<uint64_t> pages_;
  PageFormat page_;
  StoredImage& image_;
};

static_assert(std::endian::native == std::endian::little);

}  // namespace

void decode_tiff(std::span<const std::byte> encoded, Detail detail, StoredImage& image) {
  TiffDecoder(encoded, image).decode(detail);
}

}  // namespace simclr
