#include "io/image/dicom_scans.h"

#include <algorithm>

#include "io/util/bytes.h"

namespace simclr {

ScanReader::ScanReader(std::span<const uint8_t> jpeg, const PixelLayout& size)
    : unread_(as_text(std::as_bytes(jpeg)).substr(2)), size_(size) {}

void ScanReader::check_header(bool holds) { check_dicom(holds, "its JPEG header is wrong"); }

DicomSamples ScanReader::decode() && {
  while (samples_.words == nullptr || !pending_.empty()) {
    const int marker = take_marker();
    check_header(unread_.size() >= 2);
    const auto* bytes = reinterpret_cast<const uint8_t*>(unread_.data());
    const size_t length = bytes[0] << 8 | bytes[1];
    check_header(length >= 2 && length <= unread_.size());
    unread_.remove_prefix(length);
    const std::span segment(bytes + 2, length - 2);
    if (marker == kLosslessFrame || marker == kJpegLsFrame) {
      read_frame_header(segment);
    } else if (marker == 0xda) {  // SOS
      read_scan(segment);
    } else if (marker == 0xdd) {  // DRI
      check_header(segment.size() <= 4);
      restart_interval_ = 0;
      for (const uint8_t byte : segment) restart_interval_ = restart_interval_ << 8 | byte;
    } else {
      read_segment(marker, segment);
    }
  }
  return std::move(samples_);
}

int ScanReader::take_marker() {
  const size_t at = unread_.find_first_not_of('\xff');
  check_dicom(at != 0 && at != unread_.npos, "its JPEG data is cut short, or a marker is wrong");
  const int marker = static_cast<uint8_t>(unread_[at]);
  unread_.remove_prefix(at + 1);
  return marker;
}

void ScanReader::read_frame_header(std::span<const uint8_t> header) {
  check_header(samples_.words == nullptr && std::ssize(header) == 6 + 3 * size_.channels &&
               header[0] >= 2 && header[0] <= 16);
  samples_ = {.word_bytes = 2, .bits = header[0], .planar = true};
  auto* planes = reinterpret_cast<uint16_t*>(samples_.allocate(size_));
  for (int i = 0; i < size_.channels; ++i) {
    if (header[7 + 3 * i] != header[7]) refuse_dicom("with subsampled lossless JPEG or JPEG-LS");
    pending_.push_back({header[6 + 3 * i], planes + int64_t{i} * size_.height * size_.width});
  }
  check_header(size_.channels == 1 || header[7] == 0x11);
}

void ScanReader::read_scan(std::span<const uint8_t> header) {
  check_header(header.size() >= 6 && header.size() == 4 + size_t{2} * header[0]);
  std::vector<Component> components;
  for (int i = 0; i < header[0]; ++i) {
    const auto found = std::ranges::find(pending_, header[1 + 2 * i], &Component::id);
    check_header(found != pending_.end());
    components.push_back({found->id, found->plane, header[2 + 2 * i]});
    pending_.erase(found);
  }
  const int point_transform = header.back() % 16;
  bits_ = samples_.bits - point_transform;
  check_header(bits_ > 0);
  const int64_t rows = restart_interval_ == 0 ? size_.height : rows_between_restarts();
  for (int64_t top = 0; top < size_.height; top += rows) {
    if (top > 0) check_header(take_marker() == 0xd0 + (top / rows - 1) % 8);
    read_interval(components, header.last<3>().first<2>(), top,
                  std::min<int64_t>(top + rows, size_.height));
  }
  if (point_transform == 0) return;
  for (const Component& component : components) {
    for (uint16_t& sample : std::span(component.plane, size_t{1} * size_.height * size_.width))
      sample <<= point_transform;
  }
}

}  // namespace simclr
