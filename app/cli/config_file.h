// Options as TOML, whose keys are the long option names.
#pragma once

#include <string>

#include "app/cli/option_set.h"

namespace simclr {

// Both throw InputError, naming the line.
void read_config_file(OptionSet& options, const std::string& path);
void read_config(OptionSet& options, const std::string& text, const std::string& origin);

// One key of a run's own config.toml; empty if it is not there, or the file is not TOML.
std::string config_value(const std::string& path, const std::string& key);

// The recorded options that have a value. Paths are made absolute, so the text works from any
// folder.
std::string write_config(const OptionSet& options);

}  // namespace simclr
