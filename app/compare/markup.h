// Keeps names from the user's files text, on a terminal and in a page.
#pragma once

#include <string>
#include <string_view>

namespace simclr {

// Valid UTF-8. Bytes that are not, control characters, and those that reorder the text around them
// are spelled out, as in \xff and \u202e.
std::string printable(std::string_view text);

// The terminal's columns that printable text takes.
int display_width(std::string_view text);

// printable(), for an element's content or an attribute's value in quotes.
std::string html(std::string_view text);

std::string png_uri(std::string_view png);

}  // namespace simclr
