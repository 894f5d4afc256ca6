#include "io/dataset/formats/hdf5_paths.h"

#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <vector>

#include "io/util/file_system.h"
#include "io/util/text.h"

namespace simclr {
namespace {

constexpr std::string_view kOrigin = "${ORIGIN}";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// With its last slash.
std::string folder_of(const std::string& path) {
  return path.substr(0, path.size() - last_component(path).size());
}

std::string joined(const std::string& folder, const std::string& name) {
  return folder.empty() || folder.ends_with('/') ? folder + name : folder + '/' + name;
}

// HDF5 knows ${ORIGIN} only at the start of a variable, and then takes all the rest as one folder.
std::string with_origin(const std::string& prefix, const std::string& owner) {
  if (!prefix.starts_with(kOrigin)) return prefix;
  return (folder_of(owner).empty() ? "./" : folder_of(owner)) + prefix.substr(kOrigin.size());
}

}  // namespace

std::string source_name(std::string_view stored, int64_t block) {
  std::string name;
  for (size_t at = 0; at < stored.size(); ++at) {
    const bool escaped = stored[at] == '%' && at + 1 < stored.size();
    if (escaped) ++at;
    name += escaped && stored[at] == 'b' ? std::to_string(block) : std::string(1, stored[at]);
  }
  return name;
}

bool is_numbered(std::string_view stored) {
  return source_name(stored, 0) != source_name(stored, 1);
}

// The order is that of H5F_prefix_open_file().
std::string find_virtual_source(const std::string& name, const std::string& owner) {
  const bool absolute = name.starts_with('/');
  if (absolute && is_file(name)) return name;
  const std::string relative = absolute ? std::string(last_component(name)) : name;
  const std::string prefixes = variable("HDF5_VDS_PREFIX");
  std::vector<std::string> folders;
  std::istringstream list(prefixes);
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) folders.push_back(folder);
  }
  if (!prefixes.empty()) folders.push_back(with_origin(prefixes, owner));
  folders.insert(folders.end(), {folder_of(owner), ""});
  for (const std::string& folder : folders) {
    if (std::string path = joined(folder, relative); is_file(path)) return path;
  }
  std::string real;  // if the owner is a symbolic link
  const std::error_code unresolved = retry_operation(owner, [&](std::error_code& error) {
    real = std::filesystem::canonical(owner, error).string();
  });
  if (unresolved) real.clear();
  const std::string path = joined(folder_of(real), relative);
  return is_file(path) ? path : "";
}

std::string raw_file_path(const std::string& name, const std::string& owner, RawFolder folder) {
  if (name.starts_with('/')) return name;
  const std::string prefix = variable("HDF5_EXTFILE_PREFIX");
  if (!prefix.empty()) return joined(with_origin(prefix, owner), name);
  return folder == RawFolder::kOwners ? joined(folder_of(owner), name) : name;
}

}  // namespace simclr
