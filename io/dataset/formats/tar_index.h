// Where the files of an uncompressed tar archive are.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/dataset/spec.h"
#include "io/util/bytes.h"

namespace simclr {

struct TarMember {
  std::string name;
  // A hard link has its target's. There is none for a sparse file, a symbolic link, or a hard link
  // to what the archive lacks.
  std::optional<Extent> extent;
};

// In the archive's order, without folders and a leading "./". Only headers are read. It exists if
// SIMCLR_WITH_TAR, and throws InputError.
std::vector<TarMember> index_tar(const File& file, const std::string& path);

}  // namespace simclr
