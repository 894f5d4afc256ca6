// PATH[:PART], as --data and --labels take it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace simclr {

struct DataSource {
  std::string path;
  std::string part;
};

// A colon may also be part of a name, so the longest path that exists wins.
DataSource parse_source(const std::string& text);

// Whether this value of --labels is FILE[:PART], and not a word or the name of an array.
bool names_a_label_file(const std::string& labels);

// With a shell's wildcards, or a range of numbers such as {000..146}.
bool is_pattern(const std::string& path);
// Throws InputError if there is none, or if a file of a range is missing.
std::vector<std::string> files_of_pattern(const std::string& pattern);
// With * in place of each range.
std::string with_wildcards(std::string pattern);

// Of "train+val". There is always one.
std::vector<std::string> parts_of(std::string_view text);

[[noreturn]] void refuse_missing(const std::string& path);

}  // namespace simclr
