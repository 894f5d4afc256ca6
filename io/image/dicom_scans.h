// The markers that lossless JPEG and JPEG-LS share: one frame header, and scans that each fill the
// planes of some components.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "io/image/dicom_codecs.h"

namespace simclr {

class ScanReader {
 public:
  struct Component {
    int id = 0;
    uint16_t* plane = nullptr;
    int table = 0;  // the byte that follows its id in the scan header
  };

  // `jpeg` starts with SOI, and its first frame header has this size.
  ScanReader(std::span<const uint8_t> jpeg, const PixelLayout& size);
  ScanReader(const ScanReader&) = delete;
  ScanReader& operator=(const ScanReader&) = delete;
  virtual ~ScanReader() = default;

  DicomSamples decode() &&;

  static void check_header(bool holds);

 protected:
  // Of any marker that is not read here.
  virtual void read_segment(int marker, std::span<const uint8_t> segment) = 0;
  // Decodes rows from `top` up to `bottom`, and takes their data from unread_. `settings` are the
  // two bytes that follow the components in the scan header.
  virtual void read_interval(std::span<const Component> components,
                             std::span<const uint8_t, 2> settings, int top, int bottom) = 0;
  // Asked only if there is a restart interval.
  virtual int64_t rows_between_restarts() const = 0;

  std::string_view unread_;
  PixelLayout size_;
  int bits_ = 0;  // of a sample, less the scan's point transform
  int64_t restart_interval_ = 0;

 private:
  int take_marker();
  void read_frame_header(std::span<const uint8_t> header);
  void read_scan(std::span<const uint8_t> header);

  DicomSamples samples_;
  std::vector<Component> pending_;  // those that no scan has held yet
};

}  // namespace simclr
