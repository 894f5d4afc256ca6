#include "kernels/update_chunks.h"

#include <algorithm>

namespace simclr {

void append_update_chunks(std::vector<UpdateChunk>& chunks, int64_t offset, int64_t count,
                          bool decays, uint8_t group, float lr_scale) {
  const auto first = static_cast<int32_t>(chunks.size());
  const auto pieces = static_cast<int32_t>((count - 1) / kUpdateChunkElements + 1);
  for (int64_t done = 0; done < count; done += kUpdateChunkElements) {
    const auto size = static_cast<int32_t>(std::min<int64_t>(kUpdateChunkElements, count - done));
    chunks.push_back({offset + done, size, first, pieces, decays, group, lr_scale});
  }
}

}  // namespace simclr
