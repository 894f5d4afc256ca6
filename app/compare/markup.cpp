#include "app/compare/markup.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>

#include "io/util/unicode.h"

namespace simclr {
namespace {

// Control characters, line and paragraph separators, and bidirectional overrides and isolates.
bool acts_on_text(int32_t code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_CC || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, bytes] = take_character(text);
    if (code >= 0 && !acts_on_text(code)) {
      shown += bytes;
    } else if (bytes.size() == 1) {
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes[0]));
    } else {
      shown += fmt::format("\\u{:04x}", code);
    }
  }
  return shown;
}

int display_width(std::string_view text) {
  int width = 0;
  while (!text.empty()) width += utf8proc_charwidth(take_character(text).first);
  return width;
}

std::string html(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    if (std::string_view("&<>\"'").find(letter) == std::string_view::npos) {
      escaped += letter;
    } else {
      escaped += fmt::format("&#{};", int{letter});
    }
  }
  return escaped;
}

std::string png_uri(std::string_view png) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string uri = "data:image/png;base64,";
  for (size_t at = 0; at < png.size(); at += 3) {
    const size_t count = std::min<size_t>(png.size() - at, 3);
    uint32_t bits = 0;
    for (size_t i = 0; i < count; ++i) bits |= static_cast<uint8_t>(png[at + i]) << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i) uri += i <= count ? kDigits[bits >> (18 - 6 * i) & 63] : '=';
  }
  return uri;
}

}  // namespace simclr
