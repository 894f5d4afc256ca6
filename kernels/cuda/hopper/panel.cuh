// Operands in shared memory as the TMA writes them and wgmma reads them.
//
// A panel has rows of 64 values under the 128-byte swizzle. A K-major operand is one panel, with a
// row for each M or N. An M-major or N-major operand has a row for each of the step's 64 K, and a
// panel for each 64 M or N.
#pragma once

#include "kernels/cuda/hopper/plan.h"
#include "kernels/cuda/mma/tensor_core.cuh"
#include "kernels/cuda/ptx_wgmma.cuh"

namespace simclr::cuda {

inline constexpr int kPanelChunks = kPanelRowBytes / kChunkBytes;
inline constexpr int kSquarePanelBytes = kPanelChannels * kPanelRowBytes;

SIMCLR_DEVICE uint32_t panel_offset(int row, int chunk) {
  return row * kPanelRowBytes + (chunk ^ (row & 7)) * kChunkBytes;
}

// A descriptor counts in chunks. This is how it gives the operand at `offset`, which is a multiple
// of 1024.
SIMCLR_DEVICE uint32_t descriptor_start(uint32_t offset) {
  return ptx::shared_address(offset) / kChunkBytes & 0x3FFF;
}

// Of the matrix whose corner is at `mn`, a multiple of 64, and `k`, a multiple of 16. The swizzle
// applies to whole addresses, so the corner's is given without it.
template <Major kMajor>
SIMCLR_DEVICE uint64_t descriptor(uint32_t start, int mn, int k) {
  constexpr uint32_t kSquare = kSquarePanelBytes / kChunkBytes;
  constexpr uint32_t kLeading = kMajor == Major::kMN ? kSquare : 1;  // to the next panel
  constexpr uint32_t kStride = 8 * kPanelChunks;                     // to the next eight rows
  constexpr uint32_t kSwizzle = 1;                                   // of 128 bytes
  const uint32_t corner =
      mn / kPanelChannels * kSquare + (kMajor == Major::kMN ? k * kPanelChunks : k / kGroup);
  return uint64_t{kSwizzle << 30 | kStride} << 32 | (start + corner + (kLeading << 16));
}

}  // namespace simclr::cuda
