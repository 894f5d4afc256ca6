#include "io/dataset/labels/numbers.h"

#include <charconv>

#include "io/dataset/labels/labels.h"
#include "io/util/unicode.h"

namespace simclr {
namespace {

// Removes one of these letters from the front, and returns it; 0 if there is none.
char take_one_of(std::string_view& text, std::string_view letters) {
  if (text.empty() || letters.find(text[0]) == letters.npos) return 0;
  const char letter = text[0];
  text.remove_prefix(1);
  return letter;
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits(text.begin(), std::find_if_not(text.begin(), text.end(), is_digit));
  text.remove_prefix(digits.size());
  return digits;
}

}  // namespace

std::optional<SpeltNumber> parse_number(std::string_view text) {
  constexpr std::string_view kTypesetMinus = "\u2212";
  constexpr size_t kMostExponentDigits = 3;
  const bool typeset = text.starts_with(kTypesetMinus);
  if (typeset) text.remove_prefix(kTypesetMinus.size());
  const bool negative = typeset || take_one_of(text, "+-") == '-';
  const std::string_view before = take_digits(text);
  SpeltNumber number{.mark = take_one_of(text, ".,")};
  const std::string_view after = take_digits(text);
  if (before.empty() && after.empty()) return std::nullopt;
  number.may_be_thousands = text.empty() && after.size() == 3 && !before.empty() &&
                            before.size() <= 3 && before[0] != '0';

  int64_t point = std::ssize(before);
  if (take_one_of(text, "eE") != 0) {
    const int sign = take_one_of(text, "+-") == '-' ? -1 : 1;
    const std::string_view exponent = take_digits(text);
    if (exponent.empty() || exponent.size() > kMostExponentDigits) return std::nullopt;
    point = std::max<int64_t>(point + int64_t{sign} * std::stoi(std::string(exponent)), 0);
  }
  if (!text.empty()) return std::nullopt;
  std::string digits = std::string(before).append(after);
  if (digits.find_first_not_of('0', point) != digits.npos) return number;
  digits.resize(point, '0');
  int64_t value = 0;
  const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (result.ec == std::errc::result_out_of_range) return std::nullopt;
  number.whole = negative ? -value : value;
  return number;
}

std::string class_key(std::string_view name) {
  const std::optional<int64_t> number = whole_number(name);
  return number ? std::to_string(*number) : composed(name);
}

}  // namespace simclr
