// The types of stored values.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include "kernels/math/half.h"

namespace simclr {

struct ElementType {
  enum class Kind : uint8_t { kUnsigned, kSigned, kFloat, kText, kWideText, kOpaque, kOther };

  Kind kind = Kind::kUnsigned;
  int64_t bytes = 1;      // 1, 2, 4 or 8 for a number
  bool swapped = false;   // stored in the other byte order than this machine's
  bool variable = false;  // each element is a sequence of these, of its own length

  bool is_integer() const { return kind == Kind::kUnsigned || kind == Kind::kSigned; }
  bool is_number() const { return is_integer() || kind == Kind::kFloat; }
  bool is_text() const { return kind == Kind::kText || kind == Kind::kWideText; }
  bool operator==(const ElementType&) const = default;

  std::string name() const {
    if (!is_number()) return is_text() ? "text" : kind == Kind::kOpaque ? "bytes" : "records";
    const char* family = kind == Kind::kFloat ? "float" : kind == Kind::kSigned ? "int" : "uint";
    return std::string(variable ? "variable-length " : "") + family + std::to_string(8 * bytes);
  }
};

inline constexpr ElementType kUint8{};
inline constexpr ElementType kUint16{.bytes = 2};
inline constexpr ElementType kFloat32{ElementType::Kind::kFloat, 4};

// Puts numbers into this machine's byte order, and returns their type as they then are.
inline ElementType make_native(std::span<std::byte> values, ElementType type) {
  if (type.swapped) {
    for (; std::ssize(values) >= type.bytes; values = values.subspan(type.bytes)) {
      std::reverse(values.begin(), values.begin() + type.bytes);
    }
  }
  return {type.kind, type.bytes};
}

// IEEE 754 binary16.
struct StoredHalf {
  uint16_t bits;

  explicit operator double() const { return from_fp16(bits); }
};

// Calls use(load), where load(i) is the i-th of these native numbers as a double.
template <typename Use>
void with_numbers(const std::byte* values, const ElementType& type, const Use& use) {
  const auto as = [&]<typename Stored>(Stored) {
    use([values](int64_t index) {
      Stored value;
      std::memcpy(&value, values + index * sizeof(Stored), sizeof(Stored));
      return static_cast<double>(value);
    });
  };
  const bool is_float = type.kind == ElementType::Kind::kFloat;
  const bool is_signed = type.kind == ElementType::Kind::kSigned;
  switch (type.bytes) {
    case 1:
      return is_signed ? as(int8_t{}) : as(uint8_t{});
    case 2:
      return is_float ? as(StoredHalf{}) : is_signed ? as(int16_t{}) : as(uint16_t{});
    case 4:
      return is_float ? as(float{}) : is_signed ? as(int32_t{}) : as(uint32_t{});
    default:
      return is_float ? as(double{}) : is_signed ? as(int64_t{}) : as(uint64_t{});
  }
}

}  // namespace simclr
