// What a file is, by its content.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace simclr {

class File;

enum class FileKind : uint8_t { kHdf5, kNumpy, kIdx, kZip, kJpeg, kPng, kText, kUnknown };

// From the first bytes alone.
FileKind kind_of_bytes(std::string_view head);

// For what people mistake for a data set (an archive, a pickle, an error page, DICOM...): what it
// is, and the cure. Empty for anything else.
std::string_view explain_mistake(std::string_view head);

// Where the file's HDF5 superblock starts, if it has one.
std::optional<int64_t> find_hdf5_signature(const File& file);

// Looks through gzip for NumPy and IDX. Throws InputError for the mistakes above.
FileKind kind_of_file(const std::string& path);

}  // namespace simclr
