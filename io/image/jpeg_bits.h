// The entropy-coded data of a JPEG scan.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace simclr {

// Moves the bytes before the next marker into `data`, without the zero that is stuffed after each
// 0xff, and returns their count. `padding` zeros follow them.
inline int64_t take_unstuffed(std::string_view& bytes, size_t padding, std::vector<char>& data) {
  data.clear();
  data.reserve(bytes.size() + padding);
  for (bool stuffed = true; stuffed;) {
    const size_t length = std::min(bytes.find('\xff'), bytes.size());
    stuffed = length + 1 < bytes.size() && bytes[length + 1] == 0;
    data.insert(data.end(), bytes.begin(), bytes.begin() + length + stuffed);
    bytes.remove_prefix(stuffed ? length + 2 : length);
  }
  const int64_t count = std::ssize(data);
  data.resize(count + padding);
  return count;
}

// The next bits of the data, from the most significant.
class BitWindow {
 public:
  BitWindow(const char* data, int64_t position) : next_(data + position / 8) {
    refill();
    take(position % 8);
  }

  uint64_t bits() const { return bits_; }
  int64_t position(const char* data) const { return 8 * (next_ - data) - count_; }

  // To at least 56 bits.
  void refill() {
    uint64_t word = 0;
    std::memcpy(&word, next_, sizeof(word));
    if constexpr (std::endian::native == std::endian::little) word = __builtin_bswap64(word);
    bits_ |= word >> count_;
    next_ += 7 - count_ / 8;
    count_ |= 56;
  }

  // The bits that are taken are the least significant of the result.
  uint64_t take(unsigned count) {
    const uint64_t taken = std::rotl(bits_, count);
    bits_ <<= count;
    count_ -= count;
    return taken;
  }

 private:
  const char* next_;
  uint64_t bits_ = 0;
  uint64_t count_ = 0;
};

}  // namespace simclr
