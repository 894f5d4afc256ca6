// Keeps a command's output from replacing anything that it reads, or from being read with it later.
// Files are compared by identity, so no link hides one. All checks throw InputError.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "app/cli/console.h"
#include "app/cli/option_set.h"
#include "io/dataset/dataset.h"

namespace simclr {

// The value of every path option but --out, each a PATH[:PART].
std::vector<std::string> input_paths(const OptionSet& options);

// Before any work is done. --out must have one of the endings. It must not be an input, or a
// file of a run among them; nor be, or pass for, any run's checkpoint.
void check_output_path(const std::filesystem::path& out,
                       std::initializer_list<std::string_view> endings,
                       const std::vector<std::string>& inputs);

// Once the data is open: --out must not be one of its files, nor add an image to it. Adding a
// shard or a class gets a warning. `spec` is the PATH[:PART] that it was opened by.
void check_not_read(const std::filesystem::path& out, const Dataset& dataset,
                    const std::string& spec, Console& console);

// The same for what a run writes into its folder.
void check_run_not_read(const std::filesystem::path& run, const Dataset& dataset,
                        const std::string& spec, Console& console,
                        std::string_view option = "--out");

// After the checks, since a new folder among images would be read as a class.
void make_output_folder(const std::filesystem::path& out);

// check_output_path() and make_output_folder(), where no data is read.
void check_output_file(const std::filesystem::path& out,
                       std::initializer_list<std::string_view> endings,
                       const std::vector<std::string>& inputs);

}  // namespace simclr
