#include "io/image/dicom_codecs.h"

#include <charls/charls.h>
#include <fmt/format.h>
#include <openjpeg.h>

#include <algorithm>
#include <memory>

namespace simclr {
namespace {

void check_codestream(bool holds, std::string_view codec, std::string_view fault) {
  if (!holds)
    throw UnreadableImage(fmt::format("is a damaged DICOM file (its {} {})", codec, fault));
}

void check_size(std::string_view codec, const PixelLayout& expected, int64_t height, int64_t width,
                int64_t channels, int64_t bits) {
  check_codestream(height == expected.height && width == expected.width &&
                       channels == expected.channels && bits >= 1 && bits <= 16,
                   codec, "image has another size than its header says");
}

struct MemoryStream {
  static MemoryStream& self(void* stream) { return *static_cast<MemoryStream*>(stream); }

  static OPJ_SIZE_T read(void* out, OPJ_SIZE_T count, void* stream) {
    auto& [bytes, position] = self(stream);
    if (position >= bytes.size()) return static_cast<OPJ_SIZE_T>(-1);
    count = std::min(count, bytes.size() - position);
    std::copy_n(&bytes[position], count, static_cast<uint8_t*>(out));
    position += count;
    return count;
  }
  static OPJ_OFF_T skip(OPJ_OFF_T count, void* stream) {
    self(stream).position += count;
    return count;
  }
  static OPJ_BOOL seek(OPJ_OFF_T position, void* stream) {
    self(stream).position = position;
    return OPJ_TRUE;
  }

  std::span<const uint8_t> bytes;
  size_t position = 0;
};

template <typename Handle>
auto owned(Handle* handle, void (*destroy)(Handle*)) {
  return std::unique_ptr<Handle, void (*)(Handle*)>(handle, destroy);
}

}  // namespace

Codestream decode_jpeg_2000(std::span<const uint8_t> encoded, const PixelLayout& expected) {
  constexpr std::string_view kName = "JPEG 2000";
  // The standard forbids the boxes of a JP2 file, but some writers keep them.
  const bool has_boxes = !encoded.empty() && encoded[0] == 0;
  const auto codec =
      owned(opj_create_decompress(has_boxes ? OPJ_CODEC_JP2 : OPJ_CODEC_J2K), opj_destroy_codec);
  const auto stream = owned(opj_stream_create(1 << 16, OPJ_TRUE), opj_stream_destroy);
  if (!codec || !stream) throw std::bad_alloc();
  MemoryStream memory{encoded};
  opj_stream_set_user_data(stream.get(), &memory, nullptr);
  opj_stream_set_user_data_length(stream.get(), encoded.size());
  opj_stream_set_read_function(stream.get(), MemoryStream::read);
  opj_stream_set_skip_function(stream.get(), MemoryStream::skip);
  opj_stream_set_seek_function(stream.get(), MemoryStream::seek);
  opj_dparameters_t parameters{};
  opj_set_default_decoder_parameters(&parameters);
  opj_setup_decoder(codec.get(), &parameters);

  opj_image_t* header = nullptr;
  const bool has_header = opj_read_header(stream.get(), codec.get(), &header) != 0;
  const auto image = owned(header, opj_image_destroy);
  check_codestream(has_header, kName, "header is wrong");
  const auto check_components = [&] {
    for (const opj_image_comp_t& each : std::span(image->comps, image->numcomps))
      check_size(kName, expected, each.h, each.w, image->numcomps, each.prec);
  };
  check_components();
  check_codestream(opj_decode(codec.get(), stream.get(), image.get()) != 0 &&
                       opj_end_decompress(codec.get(), stream.get()) != 0,
                   kName, "pixels do not decode");
  check_components();  // a palette adds some

  const int64_t pixels = int64_t{expected.height} * expected.width;
  Codestream result{std::vector<int32_t>(pixels * expected.channels),
                    static_cast<int>(image->comps[0].prec)};
  for (int channel = 0; channel < expected.channels; ++channel) {
    const OPJ_INT32* plane = image->comps[channel].data;
    check_codestream(plane != nullptr, kName, "pixels are missing");
    for (int64_t i = 0; i < pixels; ++i) result.samples[i * expected.channels + channel] = plane[i];
  }
  return result;
}

Codestream decode_jpeg_ls(std::span<const uint8_t> encoded, const PixelLayout& expected) {
  try {
    charls::jpegls_decoder decoder;
    decoder.source(encoded.data(), encoded.size()).read_header();
    const charls::frame_info frame = decoder.frame_info();
    check_size("JPEG-LS", expected, frame.height, frame.width, frame.component_count,
               frame.bits_per_sample);
    const bool planar = decoder.interleave_mode() == charls::interleave_mode::none;
    const int64_t pixels = int64_t{expected.height} * expected.width;
    const int channels = expected.channels;
    Codestream result{std::vector<int32_t>(pixels * channels), frame.bits_per_sample};
    const auto decode = [&](auto samples) {
      decoder.decode(samples.data(), samples.size() * sizeof samples[0]);
      if (!planar || channels == 1) {
        std::ranges::copy(samples, result.samples.begin());
        return;
      }
      for (int64_t i = 0; i < pixels * channels; ++i)
        result.samples[i] = samples[i % channels * pixels + i / channels];
    };
    if (frame.bits_per_sample > 8) {
      decode(std::vector<uint16_t>(result.samples.size()));
    } else {
      decode(std::vector<uint8_t>(result.samples.size()));
    }
    return result;
  } catch (const charls::jpegls_error&) {
    throw UnreadableImage("is a damaged DICOM file (its JPEG-LS pixels do not decode)");
  }
}

}  // namespace simclr
