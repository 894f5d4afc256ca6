#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace simclr {

// Up to `wanted` rising indices below `size`, evenly spread, with the first and the last.
inline std::vector<int64_t> spread_sample(int64_t size, int64_t wanted) {
  const int64_t count = std::min(size, wanted);
  std::vector<int64_t> indices(count);
  for (int64_t i = 1; i < count; ++i) indices[i] = i * (size - 1) / (count - 1);
  return indices;
}

}  // namespace simclr
