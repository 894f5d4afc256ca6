// Where the files of an uncompressed tar archive are.
#pragma once

#include <string>
#include <vector>

#include "io/dataset/spec.h"
#include "io/util/bytes.h"

namespace simclr {

struct TarMember {
  std::string name;
  Extent extent;  // a hard link has its target's
};

// In the archive's order, without folders. Only headers are read. It exists if SIMCLR_WITH_TAR, and
// throws InputError.
std::vector<TarMember> index_tar(const File& file, const std::string& path);

}  // namespace simclr
