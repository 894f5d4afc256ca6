// From a DICOM frame's words to its values: bits stored, sign, MONOCHROME1, rescale and colour.
#include <algorithm>
#include <bit>

#include "io/image/decoders.h"
#include "io/image/dicom_codecs.h"
#include "io/image/dicom_file.h"

namespace simclr {
namespace {

static_assert(std::endian::native == std::endian::little);

// A sample is `bits` of its word, from `shift` up. Its value is sample * scale + offset.
struct SampleMeaning {
  SampleMeaning(const DicomFile& file, const DicomSamples& samples)
      : shift(samples.bits >= file.low_bit + file.bits_stored ? file.low_bit : 0),
        // Lossy compression can overshoot the stored range. Otherwise higher bits are not pixels.
        bits(file.may_be_lossy ? samples.bits - shift : std::min(samples.bits, file.bits_stored)),
        is_signed(file.is_signed && (samples.has_sign || bits >= file.bits_stored)),
        lowest(file.is_signed ? -std::exp2(file.bits_stored - 1) : 0),
        highest(lowest + std::exp2(file.bits_stored) - 1),
        scale(file.slope),
        offset(file.intercept) {
    if (file.colour != DicomFile::Colour::kMonochrome1) return;
    offset += scale * (lowest + highest);
    scale = -scale;
  }

  // For unsigned samples of up to 8 bits, so that white is 255.
  void stretch_to_a_byte() {
    scale *= 255 / highest;
    offset = offset * 255 / highest + 0.5;
  }

  template <typename Word, typename Out>
  void unpack(const uint8_t* in, size_t count, Out* out) const {
    using Integer = std::conditional_t<sizeof(Word) == 4, int64_t, int32_t>;
    using Real = std::conditional_t<sizeof(Word) == 4, double, float>;
    const Integer mask = (Integer{1} << bits) - 1;
    const Integer sign = is_signed ? Integer{1} << (bits - 1) : 0;
    const int right = shift;
    const auto low = static_cast<Real>(lowest);
    const auto high = static_cast<Real>(highest);
    const auto times = static_cast<Real>(scale);
    const auto plus = static_cast<Real>(offset);
#pragma omp simd
    for (size_t i = 0; i < count; ++i) {
      Word word;
      std::memcpy(&word, in + i * sizeof word, sizeof word);
      auto sample = static_cast<Real>(((word >> right & mask) ^ sign) - sign);
      sample = sample > low ? sample : low;
      sample = sample < high ? sample : high;
      out[i] = static_cast<Out>(sample * times + plus);
    }
  }

  template <typename Out>
  void unpack(const DicomSamples& samples, size_t count, Out* out) const {
    if (samples.word_bytes == sizeof(Out) && std::is_integral_v<Out> && bits == 8 * sizeof(Out) &&
        highest == std::numeric_limits<Out>::max() && scale == 1) {
      std::memmove(out, samples.words, count * sizeof(Out));
    } else if (samples.word_bytes == 1) {
      unpack<uint8_t>(samples.words, count, out);
    } else if (samples.word_bytes == 2) {
      unpack<uint16_t>(samples.words, count, out);
    } else {
      unpack<uint32_t>(samples.words, count, out);
    }
  }

  int shift;
  int bits;
  bool is_signed;
  double lowest;  // of a sample
  double highest;
  double scale;
  double offset;
};

// Deep grey images are all float, so that those with and without a rescale share one pixel range.
ElementType type_of_values(const DicomFile& file) {
  using Colour = DicomFile::Colour;
  if (file.colour <= Colour::kMonochrome2) {
    const bool is_plain = !file.is_signed && file.slope == 1 && file.intercept == 0;
    return is_plain && file.bits_stored <= 8 ? kUint8 : kFloat32;
  }
  if (file.is_signed || file.bits_allocated > 16) refuse_dicom("with signed or 32-bit colours");
  if (file.colour >= Colour::kYbrFull && (file.bits_allocated != 8 || file.bits_stored != 8))
    refuse_dicom("in YBR of other than 8 bits");
  return file.colour == Colour::kPalette || file.bits_stored <= 8 ? kUint8 : kUint16;
}

void look_up_palette(const DicomFile& file, const DicomSamples& samples, size_t pixels,
                     uint8_t* out) {
  std::vector<uint16_t> indices(pixels);
  SampleMeaning(file, samples).unpack(samples, pixels, indices.data());
  const int last = std::ssize(file.palette) - 1;
  for (const int index : indices)
    out = std::copy_n(file.palette[std::clamp(index - file.first_in_palette, 0, last)].data(), 3,
                      out);
}

// Two neighbours are stored as Y Y Cb Cr.
void repeat_chroma(const uint8_t* in, size_t pixels, uint8_t* out) {
  for (size_t i = 0; i < pixels; ++i, out += 3) {
    const uint8_t* pair = in + i / 2 * 4;
    out[0] = pair[i % 2];
    out[1] = pair[2];
    out[2] = pair[3];
  }
}

// As in JFIF.
void ybr_to_rgb(const PixelLayout& layout, uint8_t* pixel) {
  const int64_t step = layout.column_stride;
  const int64_t channel = layout.channel_stride;
  const auto level = [](float value) { return std::clamp(static_cast<int>(value), 0, 255); };
  for (int64_t left = int64_t{layout.height} * layout.width; left > 0; --left, pixel += step) {
    const float luma = pixel[0] + 0.5F;  // so that truncating rounds
    const float blue = pixel[channel] - 128;
    const float red = pixel[2 * channel] - 128;
    pixel[0] = level(luma + 1.402F * red);
    pixel[channel] = level(luma - 0.344136F * blue - 0.714136F * red);
    pixel[2 * channel] = level(luma + 1.772F * blue);
  }
}

}  // namespace

void decode_dicom(std::span<const std::byte> encoded, Detail detail, StoredImage& image) {
  using Colour = DicomFile::Colour;
  const DicomFile file({reinterpret_cast<const uint8_t*>(encoded.data()), encoded.size()}, detail);
  const int height = file.layout.height;
  const int width = file.layout.width;
  const int channels = file.colour <= Colour::kMonochrome2 ? 1 : 3;
  image.type = type_of_values(file);
  image.has_padding = false;
  image.is_scan = true;
  image.unscaled_bits =
      file.slope == 1 && file.intercept == 0 && !file.is_signed ? file.bits_stored : 0;
  image.full_range = image.type == kUint8;
  image.layout = PixelLayout::interleaved(height, width, channels);
  if (detail == Detail::kHeader) return;

  DicomSamples samples = decompress_frame(file, image.values);
  // Bytes that become bytes are unpacked where they are.
  if (!samples.borrowed.empty() && image.type == kUint8 && file.colour != Colour::kPalette)
    image.values = std::move(samples.borrowed);
  image.allocate();
  const size_t pixels = size_t{1} * height * width;
  auto* out = reinterpret_cast<uint8_t*>(image.values.data());
  if (file.colour == Colour::kPalette) return look_up_palette(file, samples, pixels, out);
  if (file.colour == Colour::kYbrFull422) {
    check_dicom(width % 2 == 0 && !samples.planar, "its size or its planes do not fit YBR 4:2:2");
    repeat_chroma(samples.words, pixels, out);
    return ybr_to_rgb(image.layout, out);
  }
  if (samples.planar && channels > 1) image.layout = PixelLayout::planar(height, width, channels);
  SampleMeaning meaning(file, samples);
  if (image.type == kFloat32) return meaning.unpack(samples, pixels, reinterpret_cast<float*>(out));
  if (image.type == kUint16)
    return meaning.unpack(samples, pixels * channels, reinterpret_cast<uint16_t*>(out));
  meaning.stretch_to_a_byte();
  meaning.unpack(samples, pixels * channels, out);
  if (file.colour == Colour::kYbrFull && !samples.is_rgb) ybr_to_rgb(image.layout, out);
}

}  // namespace simclr
