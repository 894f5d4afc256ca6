// Formats that people bring and that are not read. An explanation follows a file's name, gives the
// cause and the cure, and has no full stop at its end. It is empty for anything else.
#pragma once

#include <string_view>

namespace simclr {

// From a file's first bytes. If they may be raw pixels or a table, a signature that those could
// have by chance does not count.
std::string_view explain_other_format(std::string_view head, bool may_be_data);

// For a format that is a folder, from the name of a file that marks it, such as ".zarray".
std::string_view explain_marker_file(std::string_view name);

}  // namespace simclr
