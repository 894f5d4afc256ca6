// libtiff's handle on a file in memory.
#pragma once

#include <tiffio.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace simclr {

// Throws UnreadableImage for a sound file of a kind that is not supported.
[[noreturn]] void refuse_tiff(std::string_view kind);

// libtiff carries on after much that loses pixels, or a tag that they depend on. This keeps its
// first such report, and throws it as UnreadableImage at the next check.
class TiffFile {
 public:
  explicit TiffFile(std::span<const std::byte> bytes);
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;
  ~TiffFile() = default;

  TIFF* get() const { return handle_.get(); }
  void check(bool succeeded) const;

  // Checks read(), during which a codec's warnings count as errors.
  template <typename Read>
  void read_pixels(const Read& read) {
    in_codec_ = true;
    const bool succeeded = read();
    in_codec_ = false;
    check(succeeded);
  }

  // These are of the current page.
  template <typename Value>
  Value field(uint32_t tag, Value otherwise) const {
    TIFFGetField(get(), tag, &otherwise);
    return otherwise;
  }
  std::string text(uint32_t tag) const;
  int64_t count_of_private_tag(uint32_t tag) const;

 private:
  struct Callbacks;

  std::span<const std::byte> bytes_;
  toff_t position_ = 0;
  bool in_codec_ = false;
  char error_[256] = {};
  std::unique_ptr<TIFF, void (*)(TIFF*)> handle_{nullptr, TIFFClose};
};

}  // namespace simclr
