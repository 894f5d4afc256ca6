// DICOM through DCMTK. Only the attributes of the pixels are looked at, DCMTK's log is off, and no
// message quotes text from the file, so nothing about a patient leaves this file.
#include <dcmtk/config/osconfig.h>
// After osconfig.h, as DCMTK requires.
#include <dcmtk/dcmdata/dcdeftag.h>
#include <dcmtk/dcmdata/dcdict.h>
#include <dcmtk/dcmdata/dcfilefo.h>
#include <dcmtk/dcmdata/dcistrmb.h>
#include <dcmtk/dcmdata/dcmetinf.h>
#include <dcmtk/dcmdata/dcpixel.h>
#include <dcmtk/dcmdata/dcpixseq.h>
#include <dcmtk/dcmdata/dcpxitem.h>
#include <dcmtk/dcmdata/dcrledrg.h>
#include <dcmtk/dcmimage/diregist.h>
#include <dcmtk/dcmimgle/dcmimage.h>
#include <dcmtk/dcmjpeg/djdecode.h>
#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "io/image/decoders.h"
#include "io/image/dicom_codecs.h"
#include "io/util/text.h"

namespace simclr {
namespace {

void start_dcmtk() {
  static std::once_flag once;
  std::call_once(once, [] {
    OFLog::configure(OFLogger::OFF_LOG_LEVEL);
    DcmRLEDecoderRegistration::registerCodecs();
    // Making a new UID would look up the host's name.
    DJDecoderRegistration::registerCodecs(EDC_photometricInterpretation, EUC_never);
  });
  if (!dcmDataDict.isDictionaryLoaded()) {
    throw MissingDecoder(
        "is DICOM, but DCMTK's dictionary is missing. Set DCMDICTPATH to dicom.dic");
  }
}

void check_dicom(bool holds, std::string_view fault) {
  if (!holds) throw UnreadableImage(fmt::format("is a damaged DICOM file ({})", fault));
}

[[noreturn]] void refuse_dicom(std::string_view kind) {
  throw UnreadableImage(fmt::format("is DICOM {}, which is not read", kind));
}

// How a word holds a sample, and what the sample means.
struct SampleFormat {
  int allocated = 0;
  int stored = 0;
  int shift = 0;
  bool is_signed = false;
  bool inverted = false;
  double slope = 1;
  double intercept = 0;

  // Deeper files are all float, so that those with and without a rescale share one pixel range.
  ElementType type() const {
    return stored <= 8 && !is_signed && slope == 1 && intercept == 0 ? kUint8 : kFloat32;
  }

  template <typename Word, typename Out>
  void unpack(const uint8_t* in, std::span<Out> out) const {
    const uint32_t mask = ~0U >> (32 - stored);
    // Flipping every bit mirrors the stored range, and flipping the sign bit offsets it by a half.
    const uint32_t sign = is_signed ? 1U << (stored - 1) : 0;
    const uint32_t flips = (inverted ? mask : 0) ^ sign;
    // With fewer than 8 bits, white is stretched to 255.
    const double scale = sizeof(Out) == 1 ? 255.0 / mask : slope;
    const double offset = sizeof(Out) == 1 ? 0.5 : intercept - slope * sign;
    const int right = shift;
    for (size_t i = 0; i < out.size(); ++i) {
      Word word;
      std::memcpy(&word, in + i * sizeof word, sizeof word);
      out[i] = static_cast<Out>(((word >> right & mask) ^ flips) * scale + offset);
    }
  }
};

class DicomDecoder {
 public:
  DicomDecoder(std::span<const std::byte> encoded, Detail detail) {
    DcmInputBufferStream stream;
    stream.setBuffer(encoded.data(), std::ssize(encoded));
    stream.setEos();
    file_.transferInit();
    const OFCondition status =
        file_.readUntilTag(stream, EXS_Unknown, EGL_noChange, DCM_MaxReadLength,
                           detail == Detail::kHeader ? DCM_PixelData : DCM_UndefinedTagKey);
    file_.transferEnd();
    if (OFString syntax;
        file_.getMetaInfo()->findAndGetOFString(DCM_TransferSyntaxUID, syntax).good() &&
        syntax.find("1.2.840.10008.1.2.") == 0 &&
        DcmXfer(syntax.c_str()).getXfer() == EXS_Unknown) {
      refuse_dicom("in a transfer syntax that is newer than this DCMTK");
    }
    check_dicom(status.good(), "it is cut short, or an element is wrong");
  }

  void decode(Detail detail, StoredImage& image) {
    if (!data().tagExists(DCM_Rows))
      throw UnreadableImage("is a DICOM file without an image, such as a report");
    if (Sint32 frames = 1;
        data().findAndGetSint32(DCM_NumberOfFrames, frames).good() && frames > 1) {
      throw UnreadableImage(fmt::format(
          "is a DICOM series of {} frames, not one image (save each as a file of its own)",
          frames));
    }
    const int channels = number(DCM_SamplesPerPixel, 1);
    stored_ = PixelLayout::interleaved(number(DCM_Rows), number(DCM_Columns), channels);
    const bool is_grey = is_among(photometric(), {"", "MONOCHROME1", "MONOCHROME2"});
    check_dicom(channels == (is_grey || photometric() == "PALETTE COLOR" ? 1 : 3),
                "its colour space does not fit its samples per pixel");
    const SampleFormat declared = sample_format();
    image.type = is_grey                                ? declared.type()
                 : channels == 3 && declared.stored > 8 ? kUint16
                                                        : kUint8;
    image.has_padding = false;
    image.full_range = image.type != kFloat32;
    image.layout = PixelLayout::interleaved(stored_.height, stored_.width, is_grey ? 1 : 3);
    if (detail == Detail::kHeader) return;

    image.allocate();
    decompress(declared);
    if (is_grey) return read_grey(declared, image);
    // DCMTK knows the palettes, the planes and the subsampled YBR.
    native_pixels(photometric() == "YBR_FULL_422" ? 2 : channels);
    DicomImage colour(&data(), EXS_LittleEndianExplicit, 0UL, 0UL, 1UL);
    check_dicom(colour.getStatus() == EIS_Normal && colour.isMonochrome() == 0 &&
                    colour.getOutputData(image.values.data(), image.values.size(),
                                         static_cast<int>(8 * image.type.bytes)) != 0,
                "its colours do not decode");
  }

 private:
  DcmDataset& data() { return *file_.getDataset(); }

  int number(const DcmTagKey& tag, int otherwise = 0) {
    Uint16 value = 0;
    return data().findAndGetUint16(tag, value).good() ? value : otherwise;
  }

  std::string photometric() {
    OFString name;
    data().findAndGetOFString(DCM_PhotometricInterpretation, name);
    return {name.data(), name.size()};
  }

  // Enhanced images keep the rescale in a functional group.
  double rescale(const DcmTagKey& tag, double otherwise) {
    DcmItem* holder = &data();
    for (const DcmTagKey& groups :
         {DCM_SharedFunctionalGroupsSequence, DCM_PerFrameFunctionalGroupsSequence}) {
      DcmItem* group = nullptr;
      DcmItem* item = nullptr;
      if (data().findAndGetSequenceItem(groups, group).good() &&
          group->findAndGetSequenceItem(DCM_PixelValueTransformationSequence, item).good()) {
        holder = item;
      }
    }
    if (!holder->tagExistsWithValue(tag)) return otherwise;
    // DCMTK would read "0,5" as 0.
    OFString text;
    Float64 value = 0;
    check_dicom(holder->findAndGetOFString(tag, text).good() &&
                    text.find_first_not_of("0123456789+-.eE ") == OFString_npos &&
                    holder->findAndGetFloat64(tag, value).good() && std::abs(value) < 1e20,
                "its rescale slope or intercept is not a number");
    return value;
  }

  SampleFormat sample_format() {
    SampleFormat format{.allocated = number(DCM_BitsAllocated),
                        .is_signed = number(DCM_PixelRepresentation) != 0,
                        .inverted = photometric() == "MONOCHROME1",
                        .slope = rescale(DCM_RescaleSlope, 1),
                        .intercept = rescale(DCM_RescaleIntercept, 0)};
    if (format.allocated != 8 && format.allocated != 16 && format.allocated != 32)
      refuse_dicom(fmt::format("with {} bits allocated", format.allocated));
    format.stored = number(DCM_BitsStored, format.allocated);
    format.shift = number(DCM_HighBit, format.stored - 1) + 1 - format.stored;
    check_dicom(
        format.stored > 0 && format.shift >= 0 && format.shift + format.stored <= format.allocated,
        "its bits stored do not fit its bits allocated");
    check_dicom(format.slope != 0, "its rescale slope is 0");
    return format;
  }

  DcmPixelData& pixel_data() {
    if (data().tagExists(DCM_FloatPixelData)) refuse_dicom("with floating-point pixels");
    DcmElement* element = nullptr;
    data().findAndGetElement(DCM_PixelData, element);
    auto* pixels = dynamic_cast<DcmPixelData*>(element);
    check_dicom(pixels != nullptr, "it has no pixel data");
    return *pixels;
  }

  // After the table of offsets, all fragments are the one frame's.
  std::vector<uint8_t> encapsulated() {
    DcmPixelSequence* fragments = nullptr;
    check_dicom(pixel_data()
                    .getEncapsulatedRepresentation(data().getOriginalXfer(), nullptr, fragments)
                    .good(),
                "its pixels are not in its transfer syntax");
    std::vector<uint8_t> bytes;
    for (DcmObject* item = fragments->nextInContainer(nullptr);
         item != nullptr && (item = fragments->nextInContainer(item)) != nullptr;) {
      auto* fragment = dynamic_cast<DcmPixelItem*>(item);
      if (Uint8* start = nullptr;
          fragment != nullptr && fragment->getUint8Array(start).good() && start != nullptr) {
        bytes.insert(bytes.end(), start, start + fragment->getLength());
      }
    }
    return bytes;
  }

  // Leaves native pixels in the data set, with attributes that describe them.
  void decompress(const SampleFormat& format) {
    switch (const DcmXfer syntax(data().getOriginalXfer()); syntax.getXfer()) {
      case EXS_JPEG2000LosslessOnly:
      case EXS_JPEG2000:
        return replace_pixels(decode_jpeg_2000(encapsulated(), stored_), format);
      case EXS_JPEGLSLossless:
      case EXS_JPEGLSLossy:
        return replace_pixels(decode_jpeg_ls(encapsulated(), stored_), format);
      case EXS_JPEGProcess1:
      case EXS_JPEGProcess2_4:
      case EXS_JPEGProcess6_8:
      case EXS_JPEGProcess10_12:
      case EXS_JPEGProcess14:
      case EXS_JPEGProcess14SV1:
        check_jpeg_size(encapsulated());
        [[fallthrough]];
      case EXS_RLELossless:
        return check_dicom(data().chooseRepresentation(EXS_LittleEndianExplicit, nullptr).good(),
                           "its pixels do not decode");
      case EXS_LittleEndianImplicit:
      case EXS_LittleEndianExplicit:
      case EXS_BigEndianExplicit:
      case EXS_DeflatedLittleEndianExplicit:
        return;
      default:
        refuse_dicom(fmt::format("in the transfer syntax '{}'", syntax.getXferName()));
    }
  }

  // DCMTK would pour a JPEG of another size into the header's.
  void check_jpeg_size(std::span<const uint8_t> jpeg) const {
    const auto word = [&](size_t at) { return jpeg[at] << 8 | jpeg[at + 1]; };
    for (size_t at = 2; at + 10 <= jpeg.size() && jpeg[at] == 0xff;
         at += jpeg[at + 1] == 0xff ? 1 : 2 + word(at + 2)) {
      if (jpeg[at + 1] < 0xc0 || jpeg[at + 1] > 0xc3) continue;
      return check_dicom(word(at + 5) == stored_.height && word(at + 7) == stored_.width &&
                             jpeg[at + 9] == stored_.channels,
                         "its JPEG image has another size than its header says");
    }
    check_dicom(false, "its JPEG header is wrong");
  }

  // A codestream's depth and sign often differ from the header's. The header says whether the
  // samples are signed, and the codestream where their sign bit is.
  void replace_pixels(const Codestream& decoded, const SampleFormat& format) {
    check_dicom(format.stored <= 16, "its bits stored do not fit its compression");
    const int spare = 32 - decoded.bits;
    const int highest = (1 << format.stored) - 1;
    std::vector<Uint16> words(decoded.samples.size());
    if (format.is_signed) {
      std::ranges::transform(decoded.samples, words.begin(),
                             [spare](int32_t sample) { return sample << spare >> spare; });
    } else {
      std::ranges::transform(decoded.samples, words.begin(), [spare, highest](uint32_t sample) {
        return std::min<int>(sample << spare >> spare, highest);
      });
    }
    if (is_among(photometric(), {"YBR_RCT", "YBR_ICT"}))
      data().putAndInsertString(DCM_PhotometricInterpretation, "RGB");
    if (photometric() == "YBR_FULL_422")
      data().putAndInsertString(DCM_PhotometricInterpretation, "YBR_FULL");
    data().putAndInsertUint16(DCM_PlanarConfiguration, 0);
    data().putAndInsertUint16(DCM_BitsAllocated, 16);
    data().putAndInsertUint16(DCM_HighBit, format.stored - 1);
    if (data().putAndInsertUint16Array(DCM_PixelData, words.data(), words.size()).bad())
      throw std::bad_alloc();
  }

  // In this machine's byte order.
  const uint8_t* native_pixels(int samples_a_pixel) {
    DcmPixelData& pixels = pixel_data();
    const int bytes = number(DCM_BitsAllocated) / 8;
    const int64_t size = int64_t{stored_.height} * stored_.width * samples_a_pixel * bytes;
    // With twice as much, it has frames that its header does not count.
    const int64_t length = pixels.getLength(EXS_LittleEndianExplicit);
    check_dicom(length >= size && length < std::max<int64_t>(2 * size, 3),
                "its pixel data has another size than its header says");
    if (bytes == 4 && data().getOriginalXfer() == EXS_BigEndianExplicit)
      refuse_dicom("with 32 bits in big-endian order");
    Uint8* start = nullptr;
    check_dicom(pixels.getUint8Array(start).good() && start != nullptr, "it has no pixel data");
    return start;
  }

  void read_grey(SampleFormat format, StoredImage& image) {
    const uint8_t* in = native_pixels(1);
    // Compressed samples start at bit 0, and a JPEG's own depth decides the size of their words.
    format.allocated = number(DCM_BitsAllocated);
    if (const E_TransferSyntax syntax = data().getOriginalXfer();
        syntax != EXS_RLELossless && DcmXfer(syntax).isEncapsulated()) {
      format.shift = 0;
    }
    const auto unpack = [&]<typename Out>(Out* start) {
      const std::span out(start, image.values.size() / sizeof(Out));
      if (format.allocated == 8) return format.unpack<uint8_t>(in, out);
      if (format.allocated == 16) return format.unpack<uint16_t>(in, out);
      format.unpack<uint32_t>(in, out);
    };
    if (image.type == kUint8) return unpack(reinterpret_cast<uint8_t*>(image.values.data()));
    unpack(reinterpret_cast<float*>(image.values.data()));
  }

  DcmFileFormat file_;
  PixelLayout stored_;
};

}  // namespace

void decode_dicom(std::span<const std::byte> encoded, Detail detail, StoredImage& image) {
  start_dcmtk();
  DicomDecoder(encoded, detail).decode(detail, image);
}

}  // namespace simclr
