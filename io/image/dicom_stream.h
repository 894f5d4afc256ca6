// DCMTK's stream over a file in memory, with the two guards that its parser lacks.
#pragma once

#include <dcmtk/config/osconfig.h>
// After osconfig.h, as DCMTK requires.
#include <dcmtk/dcmdata/dcerror.h>
#include <dcmtk/dcmdata/dcistrmb.h>

#include <cstdint>
#include <span>

namespace simclr {

class DicomStream : public DcmInputBufferStream {
 public:
  explicit DicomStream(std::span<const uint8_t> bytes) : bytes_(bytes), stack_top_(stack_now()) {
    if (!bytes.empty()) DcmInputBufferStream::setBuffer(bytes.data(), std::ssize(bytes));
    DcmInputBufferStream::setEos();
  }

  std::span<const uint8_t> rest() const { return bytes_.subspan(tell()); }
  // The parser marks the start of each element, including the one at which it stops.
  std::span<const uint8_t> from_last_element() const { return bytes_.subspan(marked_); }

  void mark() override {
    marked_ = tell();
    DcmInputBufferStream::mark();
  }

  // The parser recurses into nested sequences without a limit.
  OFCondition status() const override {
    constexpr intptr_t kMostStack = 128 << 10;
    if (stack_top_ - stack_now() > kMostStack) return EC_InvalidStream;
    return DcmInputBufferStream::status();
  }

  // Given a way to come back to a long value, the parser skips it, and so finds a forged length
  // before it allocates that much.
  DcmInputStreamFactory* newFactory() const override { return new Bookmark(rest()); }

 private:
  class Bookmark : public DcmInputStreamFactory {
   public:
    explicit Bookmark(std::span<const uint8_t> bytes) : bytes_(bytes) {}
    DcmInputStream* create() const override { return new DicomStream(bytes_); }
    DcmInputStreamFactory* clone() const override { return new Bookmark(bytes_); }
    DcmInputStreamFactoryType ident() const override { return DFT_DcmInputTempFileStreamFactory; }

   private:
    std::span<const uint8_t> bytes_;
  };

  static intptr_t stack_now() { return reinterpret_cast<intptr_t>(__builtin_frame_address(0)); }

  std::span<const uint8_t> bytes_;
  intptr_t stack_top_;
  offile_off_t marked_ = 0;
};

}  // namespace simclr
