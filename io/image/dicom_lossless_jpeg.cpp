// Lossless JPEG (ITU-T T.81, annex H): each sample is a prediction from its neighbours plus a
// Huffman-coded difference, modulo 2^16. libjpeg-turbo reads it only from version 3, and DCMTK's
// decoder is slower than Python's and makes up the pixels of a damaged scan.
#include <algorithm>
#include <array>
#include <vector>

#include "io/image/dicom_scans.h"
#include "io/image/jpeg_bits.h"

namespace simclr {
namespace {

void check_scan(bool holds) { check_dicom(holds, "its JPEG pixels do not decode"); }

// A code gives the number of bits of the difference, which follow it.
class DifferenceTable {
 public:
  // Takes one table's counts and symbols from the front of a DHT segment.
  void define(std::span<const uint8_t>& segment) {
    ScanReader::check_header(segment.size() >= 16);
    const std::span counts = segment.first(16);
    segment = segment.subspan(16);
    by_prefix_ = {};
    long_codes_.clear();
    uint32_t next = 0;  // the next code, followed by zeros to 16 bits
    for (int length = 1; length <= 16; ++length) {
      for (int i = 0; i < counts[length - 1]; ++i, segment = segment.subspan(1)) {
        const uint32_t end = next + (1U << (16 - length));
        ScanReader::check_header(!segment.empty() && segment[0] <= 16 && end <= 1U << 16);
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

class LosslessJpeg final : public ScanReader {
 public:
  using ScanReader::ScanReader;

 private:
  void read_segment(int marker, std::span<const uint8_t> segment) override {
    while (marker == 0xc4 && !segment.empty()) {  // DHT
      DifferenceTable& table = tables_[segment[0] % tables_.size()];
      segment = segment.subspan(1);
      table.define(segment);
    }
  }

  int64_t rows_between_restarts() const override {
    check_header(restart_interval_ % size_.width == 0);
    return restart_interval_ / size_.width;
  }

  const DifferenceTable& table_of(const Component& component) const {
    return tables_[component.table / 16 % tables_.size()];
  }

  // The first row is predicted from the left, and the first column from above.
  void read_interval(std::span<const Component> components, std::span<const uint8_t, 2> settings,
                     int top, int bottom) override {
    const int predictor = settings[0];
    check_header(predictor >= 1 && predictor <= 7);
    const int middle = 1 << (bits_ - 1);
    const int width = size_.width;
    // A row cannot read further than this: a sample has at most 31 bits, and a refill looks ahead.
    const size_t padding = 4 * components.size() * width + 32;
    const int64_t end = 8 * take_unstuffed(unread_, padding, data_);
    BitWindow window(data_.data(), 0);
    for (int y = top; y < bottom; ++y) {
      const int64_t start = int64_t{y} * width;
      for (const Component& each : components)
        each.plane[start] =
            (y == top ? middle : each.plane[start - width]) + table_of(each).decode(window);
      if (components.size() == 1 && (y == top || predictor == 1)) {
        window = read_from_left(table_of(components[0]), window, components[0].plane + start);
      } else {
        for (int x = 1; x < width; ++x) {
          for (const Component& each : components) {
            uint16_t* at = each.plane + start + x;
            *at = (y == top ? at[-1] : predict(predictor, at[-1], at[-width], at[-width - 1])) +
                  table_of(each).decode(window);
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

  std::array<DifferenceTable, 4> tables_;
  std::vector<char> data_;
};

}  // namespace

DicomSamples decode_lossless_jpeg(std::span<const uint8_t> jpeg, const PixelLayout& size) {
  return LosslessJpeg(jpeg, size).decode();
}

}  // namespace simclr
