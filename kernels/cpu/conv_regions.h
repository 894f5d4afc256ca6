// Sorts a convolution's pixels into regions that use the same taps. Within a region the
// convolution is a dense matrix product, and no arithmetic is spent on padding or on the holes of
// a stride.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/conv.h"

namespace simclr::cpu {

// The coordinates along one axis of the result that use the same taps.
struct AxisGroup {
  struct Tap {
    int index;
    int offset;  // of its source coordinate, from the member's
    bool operator==(const Tap&) const = default;
  };
  struct Member {
    int result;
    int source;
  };
  std::vector<Tap> taps;
  std::vector<Member> members;
};

struct Region {
  AxisGroup rows;
  AxisGroup columns;
  Shape source;
  Shape result;

  int64_t pixels() const {
    return int64_t{result.n} * rows.members.size() * columns.members.size();
  }
  // The pixel indices, in both tensors, of the region's pixels from `first` on.
  void locate(int64_t first, std::span<int64_t> sources, std::span<int64_t> results) const;
};

std::vector<Region> find_regions(const ConvShape& shape, Direction direction);

}  // namespace simclr::cpu
