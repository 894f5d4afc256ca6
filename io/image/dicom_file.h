// The container of DICOM: the attributes that describe the pixels, and the bytes that hold them.
// Nothing else is taken from a file, so no patient's tag can reach a message or an output.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "io/image/stored_image.h"

namespace simclr {

// Both throw UnreadableImage. Their text must never come from the file.
void check_dicom(bool holds, std::string_view fault);
[[noreturn]] void refuse_dicom(std::string_view kind);

class DicomFile {
 public:
  enum class Coding : uint8_t { kNative, kRle, kJpeg, kJpeg2000 };  // JPEG-LS is kJpeg
  enum class Colour : uint8_t { kMonochrome1, kMonochrome2, kPalette, kRgb, kYbrFull, kYbrFull422 };

  // Throws UnreadableImage unless it is one image. With kHeader, the pixels may be cut short.
  DicomFile(std::span<const uint8_t> bytes, Detail detail);
  DicomFile(const DicomFile&) = delete;
  DicomFile& operator=(const DicomFile&) = delete;
  ~DicomFile() = default;

  Coding coding = Coding::kNative;
  bool may_be_lossy = false;
  Colour colour = Colour::kMonochrome2;
  PixelLayout layout;  // of native pixels
  int bits_allocated = 0;
  int bits_stored = 0;
  int low_bit = 0;  // of the stored bits
  bool is_signed = false;
  double slope = 1;
  double intercept = 0;
  int first_in_palette = 0;
  std::vector<std::array<uint8_t, 3>> palette;
  // Little-endian words, or the compressed frame. They last as long as this and its `bytes`.
  std::span<const uint8_t> pixels;

 private:
  std::span<const uint8_t> inflate(std::span<const uint8_t> deflated);
  void take_native(std::span<const uint8_t> value, bool swap_pairs);
  void take_fragments(std::span<const uint8_t> items);

  std::unique_ptr<uint8_t[]> inflated_;
  std::vector<uint8_t> rearranged_;
};

}  // namespace simclr
