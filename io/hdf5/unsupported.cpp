#include "io/hdf5/unsupported.h"

#include <fmt/format.h>
#include <hdf5.h>

#include "io/util/bytes.h"
#include "io/util/file_kind.h"

namespace simclr::hdf5 {
namespace {

// Enough for the superblock and the driver's name, which follows it or is in its extension.
constexpr int64_t kSuperblockBytes = 512;
constexpr size_t kVersionAt = 8;
constexpr size_t kFlagsAt = 11;
constexpr char kWriterFlags = 0b101;  // an ordinary writer, and one with SWMR

std::string superblock_of(const std::string& path) {
  const File file(path);
  const std::optional<int64_t> offset = find_hdf5_signature(file);
  if (!offset) return {};
  std::string bytes(std::min(kSuperblockBytes, file.size() - *offset), '\0');
  file.read(*offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

}  // namespace

bool means_newer_format(std::string_view cause) {
  // The versions of other structures have not changed since 1.10, so a wrong one there is damage.
  return cause.starts_with("bad version number for layout message") ||
         cause.starts_with("bad version number for datatype message");
}

std::string explain_newer_format() {
  return fmt::format(
      "is in a newer format than this program's HDF5 {}.{}.{} reads. Write it without "
      "libver=\"latest\", or build the program with a newer HDF5",
      H5_VERS_MAJOR, H5_VERS_MINOR, H5_VERS_RELEASE);
}

bool is_left_open(const std::string& path) {
  const std::string superblock = superblock_of(path);
  return superblock.size() > kFlagsAt && superblock[kVersionAt] == 3 &&
         (superblock[kFlagsAt] & kWriterFlags) != 0;
}

std::string explain_failed_open(const std::string& path, const std::string& cause) {
  const std::string superblock = superblock_of(path);
  if (superblock.find("NCSAfami") != std::string::npos) {
    return "is the first of a family of HDF5 files, which is not read. Join them with h5repart "
           "-family_to_single";
  }
  if (superblock.find("NCSAmult") != std::string::npos) {
    return "is the metadata of a split or multi-file HDF5 file, which is not read. Save it again "
           "with the default driver";
  }
  const bool next_version =
      superblock.size() > kVersionAt && superblock[kVersionAt] > 3 && superblock[kVersionAt] < 8;
  if (next_version || means_newer_format(cause)) return explain_newer_format();
  if (is_left_open(path)) {
    return fmt::format(
        "is open for writing, or its writer never closed it ({}). Wait for the writer; if it has "
        "died, try h5clear -s --increment on a copy, or write the file again",
        cause);
  }
  return fmt::format("cannot be opened as HDF5 ({}). Check the path, or copy the file again",
                     cause);
}

}  // namespace simclr::hdf5
