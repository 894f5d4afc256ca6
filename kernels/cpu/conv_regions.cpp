#include "kernels/cpu/conv_regions.h"

#include <algorithm>

namespace simclr::cpu {
namespace {

std::vector<AxisGroup> group_axis(const ConvShape& shape, Direction direction, int source_size,
                                  int result_size) {
  std::vector<AxisGroup> groups;
  for (int result = 0; result < result_size; ++result) {
    std::vector<AxisGroup::Tap> taps;
    int first_source = 0;
    for (int tap = 0; tap < shape.size; ++tap) {
      int source = result * shape.stride - shape.padding() + tap;
      if (direction == Direction::kBackward) {
        const int strided = result + shape.padding() - tap;
        source = strided % shape.stride == 0 ? strided / shape.stride : -1;
      }
      if (source < 0 || source >= source_size) continue;
      if (taps.empty()) first_source = source;
      taps.push_back({tap, source - first_source});
    }
    auto group = std::find_if(groups.begin(), groups.end(),
                              [&](const AxisGroup& other) { return other.taps == taps; });
    if (group == groups.end()) group = groups.insert(group, {taps, {}});
    group->members.push_back({result, first_source});
  }
  return groups;
}

}  // namespace

void Region::locate(int64_t first, std::span<int64_t> sources, std::span<int64_t> results) const {
  size_t column = first % columns.members.size();
  size_t row = first / columns.members.size() % rows.members.size();
  int64_t image = first / columns.members.size() / rows.members.size();
  for (size_t i = 0; i < results.size(); ++i) {
    const AxisGroup::Member y = rows.members[row];
    const AxisGroup::Member x = columns.members[column];
    sources[i] = (image * source.h + y.source) * source.w + x.source;
    results[i] = (image * result.h + y.result) * result.w + x.result;
    if (++column < columns.members.size()) continue;
    column = 0;
    if (++row < rows.members.size()) continue;
    row = 0;
    ++image;
  }
}

std::vector<Region> find_regions(const ConvShape& shape, Direction direction) {
  const bool forward = direction == Direction::kForward;
  const Shape source = forward ? shape.input : shape.output();
  const Shape result = forward ? shape.output() : shape.input;
  std::vector<Region> regions;
  for (const AxisGroup& rows : group_axis(shape, direction, source.h, result.h)) {
    for (const AxisGroup& columns : group_axis(shape, direction, source.w, result.w)) {
      regions.push_back({rows, columns, source, result});
    }
  }
  return regions;
}

}  // namespace simclr::cpu
