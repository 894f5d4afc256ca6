// Questions about paths, and changes to folders. Each call outlasts transient errors (retry.h), or
// throws LastingIoError. Use these and not std::filesystem::exists() and its like, which can take
// an error for an absent file.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "io/util/input_error.h"

namespace simclr {

// The system refuses a file, as for its permissions or for want of descriptors. That is no damage,
// so nothing may be set aside or replaced for it.
class FileAccessError : public InputError {
 public:
  using InputError::InputError;
};

class MissingFileError : public FileAccessError {
 public:
  using FileAccessError::FileAccessError;
};

// Whether this errno says that nothing is at the path.
bool means_absent(int error);

// Follows links. Empty if the path leads nowhere, or through a folder that is closed to us.
std::optional<struct stat> status_of(const std::string& path);
bool path_exists(const std::string& path);
bool is_folder(const std::string& path);
bool is_file(const std::string& path);
bool is_readable(const std::string& path);
bool is_same_file(const std::string& left, const std::string& right);

struct FolderEntry {
  std::string name;
  unsigned char type;  // readdir's DT_..., which may be DT_UNKNOWN
};

// Without "." and "..", in no order. Throws std::system_error; the second form sets `error`.
std::vector<FolderEntry> folder_entries(const std::string& folder);
std::vector<FolderEntry> folder_entries(const std::string& folder, std::error_code& error);

// What a shell would expand the pattern to, sorted. glob() would take a failed readdir for the end
// of the folder.
std::vector<std::string> matching_paths(const std::string& pattern);

// Up to `most` bytes of a file or a pipe. Throws std::system_error.
std::string read_text(const std::string& path, size_t most = SIZE_MAX);

// Retries an operation of std::filesystem, and returns any error that is not transient.
std::error_code retry_operation(const std::string& path,
                                const std::function<void(std::error_code&)>& operation);

// With those on the way to it.
std::error_code make_folders(const std::string& path);

// A call that reports an error may still have taken effect, and these allow for that. They throw
// std::system_error.
void remove_file(const std::string& path);
void rename_file(const std::string& from, const std::string& to);

// The usual soft limit is 1,024 descriptors, and shards and virtual sources stay open.
void allow_many_open_files();

}  // namespace simclr
