// Lossless JPEG (ITU-T T.81, annex H): each sample is a prediction from its neighbours plus a
// Huffman-coded difference, modulo 2^16. libjpeg-turbo reads it only from version 3, and DCMTK's
// decoder is slower than Python's and makes up the pixels of a damaged scan.
#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "io/image/dicom_codecs.h"
#include "io/image/jpeg_bits.h"
#include "io/util/bytes.h"

namespace simclr {
namespace {

void check_header(bool holds) { check_dicom(holds, "its JPEG header is wrong"); }
void check_scan(bool holds) { check_dicom(holds, "its JPEG pixels do not decode"); }

// A code gives the number of bits of the difference, which follow it.
class DifferenceTable {
 public:
  bool is_defined() const { return defined_; }

  // Takes one table's counts and symbols from the front of a DHT segment.
  void define(std::span<const uint8_t>& segment) {
    check_header(segment.size() >= 16);
    const std::span counts = segment.first(16);
    segment = segment.subspan(16);
    by_prefix_ = {};
    long_codes_.clear();
    uint32_t next = 0;  // the next code, followed by zeros to 16 bits
    for (int length = 1; length <= 16; ++length) {
      for (int i = 0; i < counts[length - 1]; ++i, segment = segment.subspan(1)) {
        const uint32_t end = next + (1U << (16 - length));
        check_header(!segment.empty() && segment[0] <= 16 && end <= 1U << 16);
        // A difference of 16 bits is always 32768, and has no further bits.
        const int size = segment[0] % 16;
        const Code code{static_cast<uint8_t>(length + size), segment[0] == 16,
                        static_cast<uint16_t>((1 << size) - 1)};
        if (length <= kLookupBits) {
          std::fill_n(&by_prefix_[next >> (16 - kLookupBits)], 1 << (kLookupBits - length), code);
        } else {
          long_codes_.emplace_back(end, code);
        }
        next = end;
      }
    }
    defined_ = true;
  }

  [[gnu::always_inline]] int decode(BitWindow& window) const {
    // At least 25 bits are left, so the lookup need not wait for the refill.
    Code code = by_prefix_[window.bits() >> (64 - kLookupBits)];
    if (code.bits == 0) [[unlikely]] {
      code = find_long(window.bits() >> 48);
    }
    window.refill();
    const int mask = code.mask;
    const int value = window.take(code.bits) & mask;
    // The lower half of the values stands for the negative ones.
    return value - (mask & (2 * value - mask) >> 31) + (code.is_half_range << 15);
  }

 private:
  static constexpr int kLookupBits = 10;

  struct Code {
    uint8_t bits;  // with those of the difference; 0 if it is not in the table
    bool is_half_range;
    uint16_t mask;  // of the difference's bits
  };

  Code find_long(uint32_t prefix) const {
    const auto found =
        std::ranges::find_if(long_codes_, [&](const auto& each) { return prefix < each.first; });
    check_scan(found != long_codes_.end());
    return found->second;
  }

  std::array<Code, 1 << kLookupBits> by_prefix_{};
  std::vector<std::pair<uint32_t, Code>> long_codes_;  // each with the first prefix after it
  bool defined_ = false;
};

[[gnu::always_inline]] inline int predict(int predictor, int left, int above, int corner) {
  switch (predictor) {
    case 1:
      return left;
    case 2:
      return above;
    case 3:
      return corner;
    case 4:
      return left + above - corner;
    case 5:
      return left + ((above - corner) >> 1);
    case 6:
      return above + ((left - corner) >> 1);
    default:
      return (left + above) / 2;
  }
}

class LosslessJpeg {
 public:
  LosslessJpeg(std::span<const uint8_t> jpeg, const PixelLayout& size)
      : unread_(as_text(std::as_bytes(jpeg)).substr(2)), size_(size) {}

  DicomSamples decode() && {
    while (samples_.words == nullptr || !pending_.empty()) {
      const int marker = take_marker();
      check_header(unread_.size() >= 2);
      const auto* bytes = reinterpret_cast<const uint8_t*>(unread_.data());
      const size_t length = bytes[0] << 8 | bytes[1];
      check_header(length >= 2 && length <= unread_.size());
      unread_.remove_prefix(length);
      read_segment(marker, {bytes + 2, length - 2});
    }
    return std::move(samples_);
  }

 private:
  struct Component {
    int id;
    uint16_t* plane;
    const DifferenceTable* table = nullptr;
  };

  int take_marker() {
    const size_t at = unread_.find_first_not_of('\xff');
    check_dicom(at != 0 && at != unread_.npos, "its JPEG data is cut short, or a marker is wrong");
    const int marker = static_cast<uint8_t>(unread_[at]);
    unread_.remove_prefix(at + 1);
    return marker;
  }

  void read_segment(int marker, std::span<const uint8_t> segment) {
    if (marker == 0xc3) read_frame_header(segment);
    if (marker == 0xda) read_scan(segment);
    if (marker == 0xdd) {
      check_header(segment.size() == 2);
      restart_interval_ = segment[0] << 8 | segment[1];
    }
    while (marker == 0xc4 && !segment.empty()) {
      DifferenceTable& table = tables_[segment[0] % tables_.size()];
      segment = segment.subspan(1);
      table.define(segment);
    }
  }

  // The caller has compared the sizes.
  void read_frame_header(std::span<const uint8_t> header) {
    check_header(samples_.words == nullptr && std::ssize(header) == 6 + 3 * size_.channels &&
                 header[0] >= 2 && header[0] <= 16);
    samples_ = {.word_bytes = 2, .bits = header[0], .planar = true};
    auto* planes = reinterpret_cast<uint16_t*>(samples_.allocate(size_));
    for (int i = 0; i < size_.channels; ++i) {
      if (size_.channels > 1 && header[7 + 3 * i] != 0x11)
        refuse_dicom("with subsampled lossless JPEG");
      pending_.push_back({header[6 + 3 * i], planes + int64_t{i} * size_.height * size_.width});
    }
  }

  void read_scan(std::span<const uint8_t> header) {
    check_header(header.size() >= 6 && header.size() == 4 + size_t{2} * header[0]);
    std::vector<Component> components;
    for (int i = 0; i < header[0]; ++i) {
      const auto found = std::ranges::find(pending_, header[1 + 2 * i], &Component::id);
      const DifferenceTable& table = tables_[header[2 + 2 * i] / 16 % tables_.size()];
      check_header(found != pending_.end() && table.is_defined());
      components.push_back({found->id, found->plane, &table});
      pending_.erase(found);
    }
    const int predictor = header[header.size() - 3];
    const int point_transform = header.back() % 16;
    check_header(predictor >= 1 && predictor <= 7 && point_transform < samples_.bits &&
                 restart_interval_ % size_.width == 0);
    const int rows = restart_interval_ == 0 ? size_.height : restart_interval_ / size_.width;
    for (int top = 0; top < size_.height; top += rows) {
      if (top > 0) check_scan(take_marker() == 0xd0 + (top / rows - 1) % 8);
      read_interval(components, top, std::min(top + rows, size_.height), predictor,
                    1 << (samples_.bits - point_transform - 1));
    }
    if (point_transform == 0) return;
    for (const Component& component : components) {
      for (uint16_t& sample : std::span(component.plane, size_t{1} * size_.height * size_.width))
        sample <<= point_transform;
    }
  }

  // The first row is predicted from the left, starting at `middle`, and the first column from
  // above.
  void read_interval(std::span<const Component> components, int top, int bottom, int predictor,
                     int middle) {
    const int width = size_.width;
    // A row cannot read further than this: a sample has at most 31 bits, and a refill looks ahead.
    const size_t padding = 4 * components.size() * width + 32;
    const int64_t end = 8 * take_unstuffed(unread_, padding, data_);
    BitWindow window(data_.data(), 0);
    for (int y = top; y < bottom; ++y) {
      const int64_t start = int64_t{y} * width;
      for (const Component& each : components)
        each.plane[start] =
            (y == top ? middle : each.plane[start - width]) + each.table->decode(window);
      if (components.size() == 1 && (y == top || predictor == 1)) {
        window = read_from_left(*components[0].table, window, components[0].plane + start);
      } else {
        for (int x = 1; x < width; ++x) {
          for (const Component& each : components) {
            uint16_t* at = each.plane + start + x;
            *at = (y == top ? at[-1] : predict(predictor, at[-1], at[-width], at[-width - 1])) +
                  each.table->decode(window);
          }
        }
      }
      check_scan(window.position(data_.data()) <= end);
    }
    // Damage seldom leaves the number of codes as it was. Some writers add bytes of padding.
    check_scan(std::all_of(data_.begin() + (window.position(data_.data()) + 7) / 8,
                           data_.begin() + end / 8,
                           [](char byte) { return byte == 0 || byte == '\xff'; }));
  }

  // What nearly every file uses, with the window and the last sample in registers.
  [[gnu::noinline]] BitWindow read_from_left(const DifferenceTable& table, BitWindow window,
                                             uint16_t* row) const {
    uint16_t sample = row[0];
    for (uint16_t& next : std::span(row + 1, size_.width - 1))
      next = sample += table.decode(window);
    return window;
  }

  std::string_view unread_;
  PixelLayout size_;
  DicomSamples samples_;
  std::vector<Component> pending_;  // those that no scan has held yet
  std::array<DifferenceTable, 4> tables_;
  int restart_interval_ = 0;  // in pixels
  std::vector<char> data_;
};

}  // namespace

DicomSamples decode_lossless_jpeg(std::span<const uint8_t> jpeg, const PixelLayout& size) {
  return LosslessJpeg(jpeg, size).decode();
}

}  // namespace simclr
