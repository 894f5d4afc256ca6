#pragma once

#include <span>
#include <string>

#include "app/cli/option_set.h"

namespace simclr {

// Applies the arguments, on top of the file that a --config among them names. A positional
// option whose placeholder ends in "..." is set once for each of its words. Throws InputError.
void parse_command_line(OptionSet& options, std::span<const std::string> arguments);

// The options by group, with their defaults.
std::string describe_options(const OptionSet& options);

}  // namespace simclr
