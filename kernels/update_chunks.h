#pragma once

#include <cstdint>
#include <vector>

#include "kernels/math/update_rules.h"

namespace simclr {

inline constexpr int kUpdateChunkElements = 16384;

// Cuts one parameter tensor into the pieces that an Update spreads over threads.
void append_update_chunks(std::vector<UpdateChunk>& chunks, int64_t offset, int64_t count,
                          bool decays, uint8_t group = 0, float lr_scale = 1);

}  // namespace simclr
