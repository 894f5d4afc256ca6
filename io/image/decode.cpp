// Both libraries report an error by longjmp. So each decoder owns its state as members, and the
// function that calls setjmp has no local that needs destroying.
#include "io/image/decode.h"

#include <csetjmp>
#include <cstdio>

#include <jpeglib.h>
// After jpeglib.h, because the numbers of its messages depend on JPEG_LIB_VERSION.
#include <jerror.h>
#include <png.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "io/image/decoders.h"
#include "io/image/huffman_scan.h"
#include "io/image/orientation.h"
#include "io/image/resize.h"
#include "io/util/bytes.h"
#include "io/util/file_kind.h"
#include "io/util/limits.h"

namespace simclr {
namespace {

// The inks are stored inverted, as Adobe's programs write them. The fourth channel is left over.
void cmyk_to_rgb(std::span<std::byte> pixels) {
  for (; pixels.size() >= 4; pixels = pixels.subspan(4)) {
    const int white = std::to_integer<int>(pixels[3]);
    for (std::byte& ink : pixels.first(3)) {
      ink = static_cast<std::byte>((std::to_integer<int>(ink) * white + 127) / 255);
    }
  }
}

struct JpegProcess {
  std::string_view markers;  // that start a frame of it
  std::string_view name;
};

constexpr JpegProcess kUnreadProcesses[] = {
    {"\xc3\xcb", "a lossless JPEG"},
    {"\xde\xc5\xc6\xc7\xcd\xce\xcf", "a hierarchical JPEG"},
    {"\xf7", "JPEG-LS"},
#ifndef D_ARITH_CODING_SUPPORTED
    {"\xc9\xca", "an arithmetic-coded JPEG"},
#endif
};

// What a JPEG is, by its frame header, if that is a kind that libjpeg may refuse although it is
// sound. Empty for the usual kinds.
std::string_view unread_jpeg_kind(std::string_view bytes) {
  const auto at = [&](size_t index) { return static_cast<unsigned char>(bytes[index]); };
  for (bytes.remove_prefix(2); bytes.size() >= 10 && at(0) == 0xff;) {
    const size_t length = at(1) == 0xff ? 1 : 2 + (at(2) << 8 | at(3));
    // A frame header has 3 bytes a component, which damage to another marker would not imitate.
    if (length == 10 + 3 * size_t{at(9)}) {
      for (const auto& [markers, name] : kUnreadProcesses) {
        if (markers.find(bytes[1]) != std::string_view::npos) return name;
      }
      if (std::string_view("\xc0\xc1\xc2\xc9\xca").find(bytes[1]) != std::string_view::npos) {
        if (at(4) == 12) return "a 12-bit JPEG";
        const bool no_height = at(5) == 0 && at(6) == 0;
        return no_height && bytes.find("\xff\xdc") != std::string_view::npos
                   ? "a JPEG whose height follows its pixels"
                   : "";
      }
    }
    bytes.remove_prefix(std::min(length, bytes.size()));
  }
  return {};
}

[[noreturn]] void refuse_unread_kind(std::string_view kind) {
  throw UnreadableImage("is " + std::string(kind) + ", which is not read (convert it to PNG)");
}

// The start of libjpeg's jpeg_entropy_decoder, which is in a header that not every distribution
// installs. It has been the same from libjpeg 6b to libjpeg-turbo 3.
struct EntropyMethods {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
};

#if LIBJPEG_TURBO_VERSION_NUMBER >= 2001000 && LIBJPEG_TURBO_VERSION_NUMBER < 4000000
constexpr bool kKnownEntropyMethods = true;
#else
constexpr bool kKnownEntropyMethods = false;
#endif

enum class Huffman : uint8_t { kOurs, kLibrary };

class JpegDecoder {
 public:
  explicit JpegDecoder(Huffman huffman) : huffman_(huffman) {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = fail;
    // Other warnings, such as stray bytes between markers, are common in sound photographs.
    errors_.emit_message = [](j_common_ptr state, int level) {
      if (level < 0 && state->err->msg_code == JWRN_JPEG_EOF) fail(state);
    };
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  // False if the scan is damaged in a way that is for the library's Huffman decoder to judge.
  bool decode(std::span<const std::byte> encoded, Detail detail, StoredImage& image) {
    if (setjmp(failed_) != 0) {
      const std::string_view kind = unread_jpeg_kind(as_text(encoded));
      if (!kind.empty()) refuse_unread_kind(kind);
      throw UnreadableImage(std::string("is a damaged JPEG (") + message_ + ")");
    }
    jpeg_create_decompress(&state_);
    jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(encoded.data()), encoded.size());
    jpeg_save_markers(&state_, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&state_, TRUE);
    const int turn = orientation();
    image.type = kUint8;
    image.has_padding = state_.num_components == 4;
    image.full_range = true;
    image.layout = upright(
        PixelLayout::interleaved(state_.image_height, state_.image_width, state_.num_components),
        turn);
    image.reduced_from.reset();
    if (detail == Detail::kHeader) return true;

    const ImageSize full{image.layout.height, image.layout.width};
    const Need need = image.needed ? image.needed(full.height, full.width)
                                   : Need{{0, 0, full.height, full.width}};
    // The other multiples of 1/8 have no SIMD transform, and are slower than a larger scale.
    state_.scale_num = 1;
    state_.scale_denom = std::bit_floor<unsigned>(std::min(need.most_reduction, 8));
    jpeg_start_decompress(&state_);
    const PixelLayout stored =
        PixelLayout::interleaved(state_.output_height, state_.output_width, state_.num_components);
    image.layout = upright(stored, turn);
    if (state_.scale_denom > 1) image.reduced_from = full;
    image.values.resize(stored.height * stored.row_stride);
    Crop part{0, 0, stored.height, stored.width};
    if (image.needed && has_one_closed_scan()) {
      replace_huffman_decoder();
      part = skip_to(rescaled(need.part, full, {image.layout.height, image.layout.width}),
                     image.layout);
    }
    for (int y = part.top; y < part.top + part.height; ++y) {
      read_row(reinterpret_cast<JSAMPLE*>(&image.values[stored.at(y, part.left, 0)]));
    }
    if (state_.out_color_space == JCS_CMYK) cmyk_to_rgb(image.values);
    return !scan_ || !scan_->is_damaged();
  }

 private:
  [[noreturn]] static void fail(j_common_ptr state) {
    auto* self = static_cast<JpegDecoder*>(state->client_data);
    state->err->format_message(state, self->message_);
    std::longjmp(self->failed_, 1);
  }

  std::string_view unread_bytes() const {
    return {reinterpret_cast<const char*>(state_.src->next_input_byte),
            state_.src->bytes_in_buffer};
  }

  // A file must be accepted or refused whatever part is needed. Within a single Huffman scan, the
  // only error is to run out of bytes, and the decoder never reads past an end marker.
  bool has_one_closed_scan() {
    return unread_bytes().ends_with("\xff\xd9") && state_.Ss == 0 && !state_.arith_code &&
           !jpeg_has_multiple_scans(&state_);
  }

  void replace_huffman_decoder() {
    constexpr size_t kShortestScan = 1024;  // that repays building the tables
    if (!kKnownEntropyMethods || huffman_ == Huffman::kLibrary || state_.restart_interval != 0 ||
        unread_bytes().size() < kShortestScan) {
      return;
    }
    scan_.emplace(state_, unread_bytes());
    reinterpret_cast<EntropyMethods*>(state_.entropy)->decode_mcu =
        [](j_decompress_ptr state, JBLOCKROW* blocks) -> boolean {
      static_cast<JpegDecoder*>(state->client_data)->scan_->decode_mcu(blocks);
      return TRUE;
    };
  }

  // `crop` is of the upright `layout`. Returns the stored rows and columns that are to be read,
  // which may be more.
  Crop skip_to([[maybe_unused]] const Crop& crop, [[maybe_unused]] const PixelLayout& layout) {
    const int width = state_.output_width;
#if LIBJPEG_TURBO_VERSION_NUMBER >= 2001000  // earlier ones can hang or skip wrongly
    // Two opposite corners, as pixel numbers in the stored image.
    const int a = layout.at(crop.top, crop.left, 0) / layout.channels;
    const int b =
        layout.at(crop.top + crop.height - 1, crop.left + crop.width - 1, 0) / layout.channels;
    const auto [top, bottom] = std::minmax({a / width, b / width});
    const auto [first, last] = std::minmax({a % width, b % width});
    // Chroma is interpolated as if the image ended at the first and last decoded columns, and by
    // another method if there are very few. Skipping rows changes no pixel.
    constexpr int kMargin = 4;
    JDIMENSION left = std::max(first - kMargin, 0);
    JDIMENSION columns = std::min(last + 1 + kMargin, width) - left;
    // At a reduced scale, libjpeg-turbo 2.1 gets the cropped width of 4x2 and 2x4 chroma wrong.
    if (state_.scale_denom > 1 &&
        std::max(state_.max_h_samp_factor, state_.max_v_samp_factor) > 2) {
      left = 0;
      columns = width;
    }
    jpeg_crop_scanline(&state_, &left, &columns);
    jpeg_skip_scanlines(&state_, top);
    return {top, static_cast<int>(left), bottom + 1 - top, static_cast<int>(columns)};
#else
    return {0, 0, static_cast<int>(state_.output_height), width};
#endif
  }

  // libjpeg-turbo writes an aligned row past the cache, from where it is slow to fetch again.
  void read_row(JSAMPLE* row) {
    if (reinterpret_cast<uintptr_t>(row) % 32 != 0) {
      jpeg_read_scanlines(&state_, &row, 1);
      return;
    }
    spare_row_.resize(1 + state_.output_width * state_.output_components);
    JSAMPLE* unaligned = &spare_row_[1];
    jpeg_read_scanlines(&state_, &unaligned, 1);
    std::copy(spare_row_.begin() + 1, spare_row_.end(), row);
  }

  int orientation() const {
    for (jpeg_saved_marker_ptr marker = state_.marker_list; marker != nullptr;
         marker = marker->next) {
      const std::string_view block(reinterpret_cast<char*>(marker->data), marker->data_length);
      if (block.starts_with(kExifHeader)) return exif_orientation(block);
    }
    return 1;
  }

  Huffman huffman_;
  std::optional<HuffmanScan> scan_;
  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::vector<JSAMPLE> spare_row_;
  std::jmp_buf failed_{};
  char message_[JMSG_LENGTH_MAX] = {};
};

class PngDecoder {
 public:
  explicit PngDecoder(std::span<const std::byte> encoded)
      : unread_(encoded),
        state_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail,
                                      [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(state_)) {}
  ~PngDecoder() { png_destroy_read_struct(&state_, &info_, nullptr); }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;

  void decode(Detail detail, StoredImage& image) {
    if (info_ == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(state_)) != 0) {
      throw UnreadableImage("is a damaged PNG (" + message_ + ")");
    }
    png_set_read_fn(state_, this, supply);
    // Text and colour profiles are not used, and a crafted length would be allocated unchecked.
    png_set_keep_unknown_chunks(state_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(state_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(state_, info_);
    png_set_expand(state_);
    if (std::endian::native == std::endian::little) png_set_swap(state_);
    const int passes = png_set_interlace_handling(state_);
    png_read_update_info(state_, info_);
    const PixelLayout stored = PixelLayout::interleaved(png_get_image_height(state_, info_),
                                                        png_get_image_width(state_, info_),
                                                        png_get_channels(state_, info_));
    image.type = png_get_bit_depth(state_, info_) == 16 ? kUint16 : kUint8;
    image.has_padding = false;
    image.full_range = image.type == kUint8;  // 12-bit scans are often kept in 16
    image.layout = upright(stored, orientation());
    if (detail == Detail::kHeader) return;
    const int64_t row_bytes = stored.row_stride * image.type.bytes;
    image.values.resize(stored.height * row_bytes);
    for (int row = 0; row < passes * stored.height; ++row) {
      png_read_row(state_,
                   reinterpret_cast<png_bytep>(&image.values[row % stored.height * row_bytes]),
                   nullptr);
    }
  }

 private:
  static void fail(png_structp state, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(state))->message_ = message;
    png_longjmp(state, 1);
  }

  static void supply(png_structp state, png_bytep out, size_t count) {
    std::span<const std::byte>& unread = static_cast<PngDecoder*>(png_get_io_ptr(state))->unread_;
    if (count > unread.size()) png_error(state, "cut short");
    std::memcpy(out, unread.data(), count);
    unread = unread.subspan(count);
  }

  int orientation() const {
    png_uint_32 size = 0;
    png_bytep block = nullptr;
    if (png_get_eXIf_1(state_, info_, &size, &block) == 0) return 1;
    return exif_orientation({reinterpret_cast<char*>(block), size});
  }

  std::span<const std::byte> unread_;
  std::string message_;
  png_structp state_;
  png_infop info_;
};

}  // namespace

bool is_jpeg_or_png(std::span<const std::byte> bytes) {
  const FileKind kind = kind_of_bytes(as_text(bytes).substr(0, 8));
  return kind == FileKind::kJpeg || kind == FileKind::kPng;
}

void decode_image(std::span<const std::byte> encoded, Detail detail, StoredImage& image) {
  const FileKind kind = kind_of_bytes(as_text(encoded).substr(0, kSignatureBytes));
  switch (kind) {
    case FileKind::kJpeg:
      if (!JpegDecoder(Huffman::kOurs).decode(encoded, detail, image)) {
        JpegDecoder(Huffman::kLibrary).decode(encoded, detail, image);
      }
      return;
    case FileKind::kPng:
      if (encoded.size() > 16 && as_text(encoded).substr(12, 4) == "CgBI") {
        refuse_unread_kind("Apple's variant of PNG");
      }
      return PngDecoder(encoded).decode(detail, image);
    case FileKind::kWebp:
      if constexpr (SIMCLR_WITH_WEBP) return decode_webp(encoded, detail, image);
      break;
    case FileKind::kTiff:
      if constexpr (SIMCLR_WITH_TIFF) return decode_tiff(encoded, detail, image);
      break;
    case FileKind::kDicom:
      if constexpr (SIMCLR_WITH_DICOM) return decode_dicom(encoded, detail, image);
      break;
    default:
      const std::string_view mistake = explain_mistake(as_text(encoded));
      throw UnreadableImage(mistake.empty() ? "is not JPEG, PNG, WebP, TIFF or DICOM"
                                            : std::string(mistake.substr(0, mistake.find(". "))));
  }
  throw MissingDecoder(explain_missing_library(kind));
}

// It does not shrink, because growing again would fill it with zeros.
std::span<std::byte> room_for_file(int64_t size, StoredImage& image) {
  if (size > kMaxReadBytes) throw UnreadableImage("is above the limit of 2 GiB");
  if (size > std::ssize(image.values)) image.values.resize(size);
  return std::span(image.values).first(size);
}

void decode_in_place(std::span<const std::byte> room, Detail detail, StoredImage& image) {
  if (kind_of_bytes(as_text(room).substr(0, kSignatureBytes)) == FileKind::kTiff)
    return decode_image(room, detail, image);
  const std::string copy(as_text(room));
  decode_image(std::as_bytes(std::span(copy)), detail, image);
}

}  // namespace simclr
