// The compressions of a DICOM frame. Every function throws UnreadableImage for damaged data, and
// compares a codestream's size with the file's before it allocates anything.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "io/image/dicom_file.h"

namespace simclr {

// Little-endian words, whose low `bits` are the codec's samples. These often differ in depth and
// sign from what the file's header says.
struct DicomSamples {
  const uint8_t* words = nullptr;
  int word_bytes = 1;
  int bits = 8;
  bool planar = false;
  bool is_rgb = false;    // the codec has converted them from the file's colour space
  bool has_sign = false;  // if the file is signed, their highest bit is the sign
  std::unique_ptr<uint8_t[]> storage;
  std::vector<std::byte> borrowed;  // holds the words instead, if it is not empty

  // Returns `words`, which are not initialised.
  uint8_t* allocate(const PixelLayout& size) {
    storage = std::make_unique_for_overwrite<uint8_t[]>(bytes(size));
    words = storage.get();
    return storage.get();
  }
  size_t bytes(const PixelLayout& size) const {
    return size_t{1} * size.height * size.width * size.channels * word_bytes;
  }
};

// It may borrow the `spare` memory.
DicomSamples decompress_frame(const DicomFile& file, std::vector<std::byte>& spare);

// The markers that start a frame of each of the next two.
inline constexpr int kLosslessFrame = 0xc3;
inline constexpr int kJpegLsFrame = 0xf7;

// For these, the caller compares the sizes.
DicomSamples decode_lossless_jpeg(std::span<const uint8_t> jpeg, const PixelLayout& size);
DicomSamples decode_jpeg_ls(std::span<const uint8_t> jpeg, const PixelLayout& size);

}  // namespace simclr
