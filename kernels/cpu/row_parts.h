// How a pass over the rows of a tensor is cut into tasks that each keep their own column sums.
#pragma once

#include "kernels/cpu/workers.h"

namespace simclr::cpu {

inline constexpr int kMostRowParts = 256;

inline Blocks row_parts(int64_t rows) {
  constexpr int64_t kLeastRows = 64;
  return {rows, std::max(kLeastRows, divide_up(rows, kMostRowParts))};
}

}  // namespace simclr::cpu
