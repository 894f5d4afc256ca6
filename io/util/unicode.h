// Names as Unicode text.
#pragma once

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>

#include "io/util/text.h"

namespace simclr {

// macOS spells accents as two code points and Windows as one, so text from a table is compared in a
// normal form. Text that is not UTF-8 is left as it is.
inline std::string normal_form(std::string text,
                               utf8proc_uint8_t* (*form)(const utf8proc_uint8_t*)) {
  if (std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; }))
    return text;
  const std::unique_ptr<void, void (*)(void*)> normal(
      form(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())), std::free);
  if (normal) text = static_cast<const char*>(normal.get());
  return text;
}

inline std::string composed(std::string_view text) {
  return normal_form(std::string(text), utf8proc_NFC);
}

// Also without letter case and width.
inline std::string folded(std::string_view text) {
  return normal_form(lower_case(text), utf8proc_NFKC_Casefold);
}

// Takes a character off the text. For a byte that starts none, the code is negative.
inline std::pair<int32_t, std::string_view> take_character(std::string_view& text) {
  int32_t code = -1;
  const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                       std::ssize(text), &code);
  const std::string_view bytes = text.substr(0, length > 0 ? length : 1);
  text.remove_prefix(bytes.size());
  return {length > 0 ? code : -1, bytes};
}

// With each byte that is not UTF-8 spelled out, as in \xff, so that different names stay different.
inline std::string as_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const auto [code, bytes] = take_character(text);
    valid += code < 0 ? fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes[0]))
                      : std::string(bytes);
  }
  return valid;
}

}  // namespace simclr
