#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "io/dataset/dataset.h"

namespace simclr {

// Before any work is done: throws InputError unless --out has one of the endings and is none of the
// inputs, each of which is PATH[:PART]. Makes the folder that it goes in.
void check_output_file(const std::filesystem::path& out,
                       std::initializer_list<std::string_view> endings,
                       std::initializer_list<std::string> inputs);

// Once the data is open: throws InputError if --out is one of its files, or would become one.
void check_not_read(const std::filesystem::path& out, const Dataset& dataset);

}  // namespace simclr
