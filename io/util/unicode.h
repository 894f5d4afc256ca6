// macOS spells accents as two code points and Windows as one, so text from a table is compared in a
// normal form. Text that is not UTF-8 is left as it is.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>

#include "io/util/text.h"

namespace simclr {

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

}  // namespace simclr
