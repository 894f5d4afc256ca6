// Small operations on names and paths.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace simclr {

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::string lower_case(std::string_view text);    // of ASCII letters
std::string_view trimmed(std::string_view text);  // of white space and a byte-order mark
std::string_view last_component(std::string_view path);
std::string_view parent_of(std::string_view path);  // empty at the top
std::string extension_of(std::string_view path);    // in lower case, without the dot

// Runs of digits compare as numbers: "part2" is before "part10".
bool natural_less(std::string_view left, std::string_view right);

// As in "1 rank" and "2 ranks".
std::string counted(long long count, std::string_view noun);

// "a, b, c", cut off after a few.
std::string listed(std::span<const std::string> names);

inline bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

}  // namespace simclr
