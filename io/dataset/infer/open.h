#pragma once

#include "io/dataset/infer/infer.h"
#include "io/util/peers.h"

namespace simclr {

// Infers, then opens. `source` is PATH[:PART]. One process makes the description, and all open what
// it describes. Throws InputError.
Dataset open_dataset(const std::string& source, const OpenOptions& options = {},
                     const Peers& peers = {});

}  // namespace simclr
