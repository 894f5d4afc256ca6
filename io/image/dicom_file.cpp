// DCMTK parses the elements before Pixel Data, with its log turned off. The pixels are used where
// they lie, because DCMTK would copy them, and whatever follows them is ignored.
#include "io/image/dicom_file.h"

#include <dcmtk/config/osconfig.h>
// After osconfig.h, as DCMTK requires.
#include <dcmtk/dcmdata/dcdatset.h>
#include <dcmtk/dcmdata/dcdeftag.h>
#include <dcmtk/dcmdata/dcdict.h>
#include <dcmtk/dcmdata/dcmetinf.h>
#include <fmt/format.h>
#include <libdeflate.h>

#include <algorithm>
#include <mutex>
#include <string>

#include "io/image/dicom_stream.h"
#include "io/util/limits.h"
#include "io/util/text.h"

namespace simclr {
namespace {

using Coding = DicomFile::Coding;
using Colour = DicomFile::Colour;

constexpr std::string_view kCutShort = "it is cut short, or an element is wrong";

struct TransferSyntax {
  std::string_view suffix;  // of its UID, after 1.2.840.10008.1.2
  Coding coding = Coding::kNative;
  bool may_be_lossy = false;
  bool big_endian = false;
  bool deflated = false;
};

constexpr TransferSyntax kTransferSyntaxes[] = {
    {""},
    {".1"},
    {.suffix = ".1.99", .deflated = true},
    {.suffix = ".2", .big_endian = true},
    {".4.50", Coding::kJpeg, true},  // baseline
    {".4.51", Coding::kJpeg, true},  // extended, of up to 12 bits
    {".4.57", Coding::kJpeg},        // this and the next are lossless JPEG
    {".4.70", Coding::kJpeg},
    {".4.80", Coding::kJpeg},  // this and the next are JPEG-LS
    {".4.81", Coding::kJpeg, true},
    {".4.90", Coding::kJpeg2000},
    {".4.91", Coding::kJpeg2000, true},
    {".4.201", Coding::kJpeg2000},  // this and the next two are High-Throughput JPEG 2000
    {".4.202", Coding::kJpeg2000},
    {".4.203", Coding::kJpeg2000, true},
    {".5", Coding::kRle},
};

void start_dcmtk() {
  static std::once_flag once;
  std::call_once(once, [] {
    OFLog::configure(OFLogger::OFF_LOG_LEVEL);
    dcmEnableUnknownVRConversion.set(OFTrue);
  });
  if (!dcmDataDict.isDictionaryLoaded()) {
    throw MissingDecoder(
        "is DICOM, but DCMTK's dictionary is missing. Set DCMDICTPATH to dicom.dic");
  }
}

// A lack of memory is not the file's fault, so no other image may stand in for it.
void check_parsed(const OFCondition& status) {
  if (status == EC_MemoryExhausted) throw std::bad_alloc();
  check_dicom(status.good(), kCutShort);
}

std::string text_of(DcmItem& item, const DcmTagKey& tag) {
  OFString text;
  item.findAndGetOFString(tag, text);
  return {text.data(), text.size()};
}

// Leaves the stream at the data set.
TransferSyntax read_transfer_syntax(DicomStream& stream) {
  DcmMetaInfo meta;
  meta.transferInit();
  check_parsed(meta.read(stream));
  meta.transferEnd();
  const std::string uid = text_of(meta, DCM_TransferSyntaxUID);
  if (uid.empty()) return {};
  for (const TransferSyntax& syntax : kTransferSyntaxes) {
    if (uid == fmt::format("1.2.840.10008.1.2{}", syntax.suffix)) return syntax;
  }
  const DcmXfer known(uid.c_str());
  refuse_dicom(known.getXfer() == EXS_Unknown
                   ? "in a private or unknown transfer syntax"
                   : fmt::format("in the transfer syntax '{}'", known.getXferName()));
}

// Whether an element has a value representation. Files often belie their transfer syntax in this.
bool is_explicit(std::span<const uint8_t> element) {
  const auto is_capital = [](uint8_t letter) { return letter >= 'A' && letter <= 'Z'; };
  return element.size() >= 6 && is_capital(element[4]) && is_capital(element[5]);
}

// Removes a number from the front.
uint32_t take_number(std::span<const uint8_t>& bytes, size_t count, bool big_endian = false) {
  check_dicom(bytes.size() >= count, kCutShort);
  uint32_t number = 0;
  for (size_t i = 0; i < count; ++i) number = number << 8 | bytes[big_endian ? i : count - 1 - i];
  bytes = bytes.subspan(count);
  return number;
}

DcmTagKey take_tag(std::span<const uint8_t>& bytes, bool big_endian = false) {
  const auto group = static_cast<Uint16>(take_number(bytes, 2, big_endian));
  return {group, static_cast<Uint16>(take_number(bytes, 2, big_endian))};
}

int number_of(DcmItem& data, const DcmTagKey& tag, int otherwise, int position = 0) {
  if (!data.tagExistsWithValue(tag)) return otherwise;
  Uint16 value = 0;
  if (data.findAndGetUint16(tag, value, position).good()) return value;
  Sint16 signed_value = 0;
  check_dicom(data.findAndGetSint16(tag, signed_value, position).good(),
              "an attribute of its pixels is not a number");
  return static_cast<Uint16>(signed_value);
}

// Enhanced images keep the rescale in a functional group.
double rescale_of(DcmItem& data, const DcmTagKey& tag, double otherwise) {
  DcmItem* holder = &data;
  for (const DcmTagKey& groups :
       {DCM_SharedFunctionalGroupsSequence, DCM_PerFrameFunctionalGroupsSequence}) {
    DcmItem* group = nullptr;
    DcmItem* item = nullptr;
    if (data.findAndGetSequenceItem(groups, group).good() &&
        group->findAndGetSequenceItem(DCM_PixelValueTransformationSequence, item).good()) {
      holder = item;
    }
  }
  if (!holder->tagExistsWithValue(tag)) return otherwise;
  // DCMTK would read "0,5" as 0.
  Float64 value = 0;
  check_dicom(text_of(*holder, tag).find_first_not_of("0123456789+-.eE ") == std::string::npos &&
                  holder->findAndGetFloat64(tag, value).good() && std::abs(value) < 1e20,
              "its rescale slope or intercept is not a number");
  return value;
}

Colour colour_of(DcmItem& data, Coding coding) {
  const std::string name = text_of(data, DCM_PhotometricInterpretation);
  if (name == "MONOCHROME1") return Colour::kMonochrome1;
  if (name == "MONOCHROME2" || name.empty()) return Colour::kMonochrome2;
  if (name == "PALETTE COLOR") return Colour::kPalette;
  if (name == "YBR_FULL") return Colour::kYbrFull;
  if (name == "YBR_FULL_422")
    return coding == Coding::kNative ? Colour::kYbrFull422 : Colour::kYbrFull;
  // JPEG 2000 undoes its own colour transform.
  if (name == "RGB" || (coding == Coding::kJpeg2000 && is_among(name, {"YBR_RCT", "YBR_ICT"})))
    return Colour::kRgb;
  refuse_dicom("in another colour space than monochrome, palette, RGB or full-range YBR");
}

void read_palette(DcmItem& data, DicomFile& file) {
  if (data.tagExists(DCM_SegmentedRedPaletteColorLookupTableData))
    refuse_dicom("with a segmented palette");
  const DcmTagKey descriptor = DCM_RedPaletteColorLookupTableDescriptor;
  const int count = number_of(data, descriptor, 0, 0);
  file.palette.resize(count == 0 ? 65536 : count);
  file.first_in_palette = number_of(data, descriptor, 0, 1);
  const bool is_deep = number_of(data, descriptor, 0, 2) > 8;
  const DcmTagKey tables[] = {DCM_RedPaletteColorLookupTableData,
                              DCM_GreenPaletteColorLookupTableData,
                              DCM_BluePaletteColorLookupTableData};
  for (int channel = 0; channel < 3; ++channel) {
    const Uint16* words = nullptr;
    unsigned long length = 0;
    data.findAndGetUint16Array(tables[channel], words, &length);
    // Entries of 8 bits may have a word each, or share one.
    const bool in_pairs = !is_deep && length == (file.palette.size() + 1) / 2;
    check_dicom(words != nullptr && (in_pairs || length == file.palette.size()),
                "its palette has another size than its header says");
    for (size_t i = 0; i < file.palette.size(); ++i)
      file.palette[i][channel] = in_pairs ? words[i / 2] >> i % 2 * 8 : words[i] >> is_deep * 8;
  }
}

void read_pixel_attributes(DcmItem& data, DicomFile& file) {
  if (Sint32 frames = 1; data.findAndGetSint32(DCM_NumberOfFrames, frames).good() && frames > 1) {
    throw UnreadableImage(fmt::format(
        "is a DICOM series of {} frames, not one image (save each as a file of its own)", frames));
  }
  file.colour = colour_of(data, file.coding);
  const int samples = file.colour < Colour::kRgb ? 1 : 3;
  check_dicom(number_of(data, DCM_SamplesPerPixel, 1) == samples,
              "its colour space does not fit its samples per pixel");
  const bool planar = samples > 1 && number_of(data, DCM_PlanarConfiguration, 0) != 0;
  file.layout = (planar ? PixelLayout::planar : PixelLayout::interleaved)(
      number_of(data, DCM_Rows, 0), number_of(data, DCM_Columns, 0), samples);

  const int allocated = file.bits_allocated = number_of(data, DCM_BitsAllocated, 0);
  if (allocated != 8 && allocated != 16 && allocated != 32)
    refuse_dicom(fmt::format("with a Bits Allocated of {}", allocated));
  const int stored = file.bits_stored = number_of(data, DCM_BitsStored, allocated);
  file.low_bit = number_of(data, DCM_HighBit, stored - 1) + 1 - stored;
  check_dicom(stored > 0 && file.low_bit >= 0 && file.low_bit + stored <= allocated,
              "its bits stored do not fit its bits allocated");
  file.is_signed = number_of(data, DCM_PixelRepresentation, 0) != 0;

  if (file.colour == Colour::kPalette) read_palette(data, file);
  if (file.colour > Colour::kMonochrome2) return;
  file.slope = rescale_of(data, DCM_RescaleSlope, 1);
  file.intercept = rescale_of(data, DCM_RescaleIntercept, 0);
  check_dicom(file.slope != 0, "its rescale slope is 0");
}

}  // namespace

void check_dicom(bool holds, std::string_view fault) {
  if (!holds) throw UnreadableImage(fmt::format("is a damaged DICOM file ({})", fault));
}

void refuse_dicom(std::string_view kind) {
  throw UnreadableImage(fmt::format("is DICOM {}, which is not read", kind));
}

DicomFile::DicomFile(std::span<const uint8_t> bytes, Detail detail) {
  start_dcmtk();
  DicomStream whole(bytes);
  const TransferSyntax syntax = read_transfer_syntax(whole);
  coding = syntax.coding;
  may_be_lossy = syntax.may_be_lossy;

  DicomStream stream(syntax.deflated ? inflate(whole.rest()) : whole.rest());
  const bool has_types = is_explicit(stream.rest());
  // To the parser all encapsulated syntaxes are alike. An icon's pixels may be in one.
  const E_TransferSyntax encoding = syntax.big_endian           ? EXS_BigEndianExplicit
                                    : !has_types                ? EXS_LittleEndianImplicit
                                    : coding == Coding::kNative ? EXS_LittleEndianExplicit
                                                                : EXS_RLELossless;
  DcmDataset data;
  data.transferInit();
  check_parsed(data.readUntilTag(stream, encoding, EGL_noChange, DCM_MaxReadLength, DCM_PixelData));
  data.transferEnd();
  if (data.tagExists(DCM_FloatPixelData) || data.tagExists(DCM_DoubleFloatPixelData))
    refuse_dicom("with floating-point pixels");
  std::span<const uint8_t> element = stream.from_last_element();
  if (element.size() < 4 || take_tag(element, syntax.big_endian) != DCM_PixelData) {
    throw UnreadableImage("is a DICOM file without pixel data, such as a report or a DICOMDIR");
  }
  read_pixel_attributes(data, *this);
  if (detail == Detail::kHeader) return;

  const bool in_words = has_types && take_number(element, 4) == ('O' | 'W' << 8);
  const uint32_t length = take_number(element, 4, syntax.big_endian);
  check_dicom((length == DCM_UndefinedLength) == (coding != Coding::kNative),
              "its pixels are not in its transfer syntax");
  if (coding != Coding::kNative) {
    take_fragments(element);
    return;
  }
  check_dicom(length <= element.size(), kCutShort);
  // Writers disagree on the order of such a sample's two words.
  if (syntax.big_endian && bits_allocated == 32) refuse_dicom("with 32 bits in big-endian order");
  take_native(element.first(length), syntax.big_endian && (in_words || bits_allocated == 16));
}

// The file does not say how large it becomes. Memory that is never written costs nothing.
std::span<const uint8_t> DicomFile::inflate(std::span<const uint8_t> deflated) {
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> decompressor(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!decompressor) throw std::bad_alloc();
  for (int64_t room = 4 * std::ssize(deflated) + 4096;; room *= 4) {
    room = std::min(room, kMaxReadBytes);
    inflated_ = std::make_unique_for_overwrite<uint8_t[]>(room);
    size_t size = 0;
    const libdeflate_result result = libdeflate_deflate_decompress(
        decompressor.get(), deflated.data(), deflated.size(), inflated_.get(), room, &size);
    if (result == LIBDEFLATE_SUCCESS) return {inflated_.get(), size};
    check_dicom(result == LIBDEFLATE_INSUFFICIENT_SPACE, "it does not inflate");
    if (room == kMaxReadBytes) throw UnreadableImage("is above the limit of 2 GiB");
  }
}

void DicomFile::take_native(std::span<const uint8_t> value, bool swap_pairs) {
  pixels = value;
  if (swap_pairs) {
    rearranged_.resize(value.size() / 2 * 2);
    uint8_t* out = rearranged_.data();
#pragma omp simd
    for (size_t i = 0; i < value.size() / 2; ++i) {
      uint16_t word = 0;
      std::memcpy(&word, value.data() + 2 * i, 2);
      word = word << 8 | word >> 8;
      std::memcpy(out + 2 * i, &word, 2);
    }
    pixels = rearranged_;
  }
  const size_t size = size_t{1} * layout.height * layout.width *
                      (colour == Colour::kYbrFull422 ? 2 : layout.channels) * (bits_allocated / 8);
  // Anything but padding would be further frames, or a sign that the rows are longer.
  check_dicom(pixels.size() == size || pixels.size() == size + size % 2 ||
                  (pixels.size() > size && pixels.size() < 2 * size &&
                   std::ranges::all_of(pixels.subspan(size), std::logical_not())),
              "its pixel data has another size than its header says");
  pixels = pixels.first(size);
}

// The first item has the offset of each frame, or is empty. The others are the one frame's.
void DicomFile::take_fragments(std::span<const uint8_t> items) {
  for (int index = 0;; ++index) {
    const DcmTagKey tag = take_tag(items);
    const uint32_t length = take_number(items, 4);
    if (tag == DCM_SequenceDelimitationItem) return;
    check_dicom(tag == DCM_Item && length <= items.size(), kCutShort);
    check_dicom(index > 0 || length <= 4, "it has more frames than its header says");
    if (index == 1) pixels = items.first(length);
    if (index == 2) rearranged_.assign(pixels.begin(), pixels.end());
    if (index >= 2) {
      rearranged_.insert(rearranged_.end(), items.begin(), items.begin() + length);
      pixels = rearranged_;
    }
    items = items.subspan(length);
  }
}

}  // namespace simclr
