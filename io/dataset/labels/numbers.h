// Numbers as people and programs spell them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace simclr {

struct SpeltNumber {
  std::optional<int64_t> whole;   // nothing for a fraction
  char mark = 0;                  // the decimal point or comma, if there is one
  bool may_be_thousands = false;  // as in 1,000 and 12.500, but not in 0.000 or 1.0
};

// Of a sign, digits, a decimal point or comma, and an exponent. Exact. Nothing for any other text,
// and beyond 64 bits.
std::optional<SpeltNumber> parse_number(std::string_view text);

// Equal for the spellings of one class: "3", "003" and "3.0", or an accent in either normal form.
std::string class_key(std::string_view name);

}  // namespace simclr
