#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace simclr {

template <typename T>
std::vector<T> distinct(std::vector<T> values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

template <typename T>
int64_t position_in(const std::vector<T>& sorted, const T& value) {
  return std::lower_bound(sorted.begin(), sorted.end(), value) - sorted.begin();
}

}  // namespace simclr
