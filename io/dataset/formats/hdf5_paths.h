// Where HDF5 looks for the files that a dataset names. It does not say which it has found, nor that
// it has found none, so its rules are repeated here. `owner` is the file that has the dataset.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace simclr {

// A source's file or array as a mapping stores it: %b is the block's number, and %% is %.
std::string source_name(std::string_view stored, int64_t block);
bool is_numbered(std::string_view stored);

// Empty if it is in none of the places.
std::string find_virtual_source(const std::string& name, const std::string& owner);

// Of external raw storage. HDF5_EXTFILE_PREFIX overrides both.
enum class RawFolder : uint8_t { kWorking, kOwners };
std::string raw_file_path(const std::string& name, const std::string& owner, RawFolder folder);

}  // namespace simclr
