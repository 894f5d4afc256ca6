// JPEG 2000 through OpenJPEG, 8-bit JPEG as any JPEG file, and 12-bit JPEG through DCMTK.
// DCMTK would fill in what is missing from RLE, so that is decoded here.
#include "io/image/dicom_codecs.h"

#include <dcmtk/config/osconfig.h>
// After osconfig.h, as DCMTK requires.
#include <dcmtk/dcmjpeg/djcparam.h>
#include <dcmtk/dcmjpeg/djdijg12.h>
#include <fmt/format.h>
#include <openjpeg.h>

#include <algorithm>
#include <string>
#include <utility>

#include "io/image/decode.h"
#include "io/util/bytes.h"

namespace simclr {
namespace {

void check_codec(bool holds, std::string_view codec, std::string_view fault) {
  if (!holds) check_dicom(false, fmt::format("its {} {}", codec, fault));
}

void check_frame_size(std::string_view codec, const PixelLayout& size, int64_t height,
                      int64_t width, int64_t channels) {
  check_codec(height == size.height && width == size.width && channels == size.channels, codec,
              "image has another size than its header says");
}

int64_t big_endian_at(std::span<const uint8_t> bytes, size_t at, size_t count) {
  int64_t number = 0;
  for (const uint8_t byte : bytes.subspan(at, count)) number = number << 8 | byte;
  return number;
}

// The libraries make up the rest of a frame that is cut short. Padding may follow the marker.
void check_end_marker(std::string_view codec, std::span<const uint8_t> frame) {
  const std::string_view text = as_text(std::as_bytes(frame));
  const size_t last = text.find_last_not_of(std::string_view("\0\xff", 2));
  check_codec(
      last != text.npos && text.substr(std::max<size_t>(last, 8) - 8).find("\xff\xd9") != text.npos,
      codec, "data is cut short");
}

void unpack_runs(std::span<const uint8_t> runs, std::span<uint8_t> out) {
  for (size_t at = 0; !out.empty();) {
    check_codec(at + 1 < runs.size(), "RLE", "data is cut short");
    const int code = runs[at++];
    // Some writers pad a segment's content to an even length.
    const size_t count = code < 128 ? code + 1 : code > 128 ? 257 - code : 0;
    check_codec(count <= out.size() + 1 && (code >= 128 || count <= runs.size() - at), "RLE",
                "runs do not fit the image");
    const size_t kept = std::min(count, out.size());
    if (code < 128) {
      std::memcpy(out.data(), &runs[at], kept);
      at += count;
    } else if (code > 128) {
      std::memset(out.data(), runs[at++], kept);
    }
    out = out.subspan(kept);
    if (out.empty()) check_codec(runs.size() - at <= 3, "RLE", "runs do not fit the image");
  }
}

// Each byte of each channel is a segment, the most significant first (PS3.5, annex G).
DicomSamples decode_rle(const DicomFile& file) {
  const std::span<const uint8_t> frame = file.pixels;
  const int bytes = file.bits_allocated / 8;
  const size_t segments = size_t{1} * file.layout.channels * bytes;
  const size_t pixels = size_t{1} * file.layout.height * file.layout.width;
  uint32_t header[16] = {};
  check_codec(frame.size() >= sizeof header, "RLE", "data is cut short");
  std::memcpy(header, frame.data(), sizeof header);
  check_codec(header[0] == segments, "RLE", "header is wrong");
  header[segments + 1] = frame.size();

  DicomSamples samples{.word_bytes = bytes, .bits = file.bits_allocated, .planar = true};
  uint8_t* words = samples.allocate(file.layout);
  const auto plane = std::make_unique_for_overwrite<uint8_t[]>(bytes == 1 ? 0 : pixels);
  for (size_t segment = 0; segment < segments; ++segment) {
    const size_t start = header[segment + 1];
    const size_t end = header[segment + 2];
    check_codec(sizeof header <= start && start <= end && end <= frame.size(), "RLE",
                "header is wrong");
    uint8_t* out = words + segment / bytes * pixels * bytes + (bytes - 1 - segment % bytes);
    unpack_runs(frame.subspan(start, end - start), {bytes == 1 ? out : plane.get(), pixels});
    if (bytes == 1) continue;
    const uint8_t* in = plane.get();
    for (size_t i = 0; i < pixels; ++i) out[i * bytes] = in[i];
  }
  return samples;
}

DicomSamples decode_8_bit_jpeg(const DicomFile& file, std::vector<std::byte>& spare) {
  std::string jpeg(as_text(std::as_bytes(file.pixels)));
  // Without a marker libjpeg assumes YCbCr. This is Adobe's, which says RGB, and which gives way to
  // any marker of the codestream's own.
  if (file.colour == DicomFile::Colour::kRgb)
    jpeg.insert(2, std::string_view("\xff\xee\0\016Adobe\0\x64\0\0\0\0\0", 16));
  jpeg.resize(jpeg.rfind("\xff\xd9") + 2);
  // Told what is needed, and without padding, the decoder takes its faster path.
  StoredImage image{.values = std::exchange(spare, {}), .needed = [](int height, int width) {
                      return Need{{0, 0, height, width}};
                    }};
  try {
    decode_image(std::as_bytes(std::span(jpeg)), Detail::kPixels, image);
  } catch (const UnreadableImage&) {
    check_codec(false, "JPEG", "pixels do not decode");
  }
  DicomSamples samples{.is_rgb = true};
  check_codec(image.values.size() == samples.bytes(file.layout), "JPEG", "header is wrong");
  samples.borrowed = std::move(image.values);
  samples.words = reinterpret_cast<const uint8_t*>(samples.borrowed.data());
  return samples;
}

DicomSamples decode_12_bit_jpeg(const DicomFile& file) {
  if (file.layout.channels > 1) refuse_dicom("in colour with 12-bit JPEG compression");
  const DJCodecParameter parameters(ECC_lossyYCbCr, EDC_never, EUC_never, EPC_default);
  DJDecompressIJG12Bit decoder(parameters, /*isYBR=*/OFFalse);
  DicomSamples samples{.word_bytes = 2, .bits = 12};
  std::vector<uint8_t> jpeg(file.pixels.begin(), file.pixels.end());
  check_codec(
      decoder.init().good() && decoder
                                   .decode(jpeg.data(), jpeg.size(), samples.allocate(file.layout),
                                           samples.bytes(file.layout), /*isSigned=*/OFFalse)
                                   .good(),
      "JPEG", "pixels do not decode");
  return samples;
}

// The frame header says which process it is, more reliably than the transfer syntax.
DicomSamples decode_any_jpeg(const DicomFile& file, std::vector<std::byte>& spare) {
  const std::span<const uint8_t> jpeg = file.pixels;
  check_codec(as_text(std::as_bytes(jpeg)).starts_with("\xff\xd8\xff"), "JPEG", "header is wrong");
  for (size_t at = 2; at + 10 <= jpeg.size() && jpeg[at] == 0xff;
       at += jpeg[at + 1] == 0xff ? 1 : 2 + big_endian_at(jpeg, at + 2, 2)) {
    const int marker = jpeg[at + 1];
    if ((marker < 0xc0 || marker > kLosslessFrame) && marker != kJpegLsFrame) continue;
    check_frame_size("JPEG", file.layout, big_endian_at(jpeg, at + 5, 2),
                     big_endian_at(jpeg, at + 7, 2), jpeg[at + 9]);
    if (marker == kLosslessFrame) return decode_lossless_jpeg(jpeg, file.layout);
    if (marker == kJpegLsFrame) return decode_jpeg_ls(jpeg, file.layout);
    check_end_marker("JPEG", jpeg);
    return jpeg[at + 4] == 8 ? decode_8_bit_jpeg(file, spare) : decode_12_bit_jpeg(file);
  }
  throw UnreadableImage("is a damaged DICOM file (its JPEG header is wrong)");
}

struct OpenJpegSource {
  static OpenJpegSource& self(void* stream) { return *static_cast<OpenJpegSource*>(stream); }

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

DicomSamples decode_jpeg_2000(const DicomFile& file) {
  constexpr std::string_view kName = "JPEG 2000";
  const PixelLayout& size = file.layout;
  // The standard forbids the boxes of a JP2 file around the codestream, but some writers keep them.
  const size_t start = as_text(std::as_bytes(file.pixels)).find("\xff\x4f\xff\x51");
  check_codec(start != std::string_view::npos && start + 42 <= file.pixels.size(), kName,
              "header is wrong");
  OpenJpegSource source{file.pixels.subspan(start)};
  // OpenJPEG allocates for every tile and component while it reads the header.
  const auto field = [&](size_t at, size_t count) {
    return big_endian_at(source.bytes, at, count);
  };
  check_frame_size(kName, size, field(12, 4) - field(20, 4), field(8, 4) - field(16, 4),
                   field(40, 2));
  check_end_marker(kName, source.bytes);

  const auto codec = owned(opj_create_decompress(OPJ_CODEC_J2K), opj_destroy_codec);
  const auto stream = owned(opj_stream_create(1 << 16, OPJ_TRUE), opj_stream_destroy);
  if (!codec || !stream) throw std::bad_alloc();
  opj_stream_set_user_data(stream.get(), &source, nullptr);
  opj_stream_set_user_data_length(stream.get(), source.bytes.size());
  opj_stream_set_read_function(stream.get(), OpenJpegSource::read);
  opj_stream_set_skip_function(stream.get(), OpenJpegSource::skip);
  opj_stream_set_seek_function(stream.get(), OpenJpegSource::seek);
  opj_dparameters_t parameters{};
  opj_set_default_decoder_parameters(&parameters);
  opj_setup_decoder(codec.get(), &parameters);
  opj_image_t* header = nullptr;
  const bool has_header = opj_read_header(stream.get(), codec.get(), &header) != 0;
  const auto image = owned(header, opj_image_destroy);
  check_codec(has_header, kName, "header is wrong");
  const std::span planes(image->comps, image->numcomps);
  for (const opj_image_comp_t& plane : planes) {
    if (plane.dx != 1 || plane.dy != 1 || plane.prec > 16 || plane.prec != planes[0].prec)
      refuse_dicom("with JPEG 2000 components that are subsampled, unequal or above 16 bits");
  }
  check_codec(opj_decode(codec.get(), stream.get(), image.get()) != 0 &&
                  opj_end_decompress(codec.get(), stream.get()) != 0,
              kName, "pixels do not decode");

  DicomSamples samples{
      .word_bytes = 2, .bits = static_cast<int>(planes[0].prec), .planar = true, .has_sign = true};
  auto* out = reinterpret_cast<uint16_t*>(samples.allocate(size));
  const size_t pixels = size_t{1} * size.height * size.width;
  for (const opj_image_comp_t& plane : planes) {
    check_frame_size(kName, size, plane.h, plane.w, std::ssize(planes));
    const OPJ_INT32* in = plane.data;
    check_codec(in != nullptr, kName, "pixels are missing");
#pragma omp simd
    for (size_t i = 0; i < pixels; ++i) out[i] = in[i];
    out += pixels;
  }
  return samples;
}

}  // namespace

DicomSamples decompress_frame(const DicomFile& file, std::vector<std::byte>& spare) {
  switch (file.coding) {
    case DicomFile::Coding::kRle:
      return decode_rle(file);
    case DicomFile::Coding::kJpeg:
      return decode_any_jpeg(file, spare);
    case DicomFile::Coding::kJpeg2000:
      return decode_jpeg_2000(file);
    default:
      return {.words = file.pixels.data(),
              .word_bytes = file.bits_allocated / 8,
              .bits = file.bits_allocated,
              .planar = file.layout.channel_stride > 1};
  }
}

}  // namespace simclr
