#include "io/dataset/formats/hdf5_selection.h"

#include <algorithm>
#include <array>
#include <map>

namespace simclr {
namespace {

constexpr int64_t kEndlessBlock = int64_t{1} << 61;

int64_t elements_of(const RowBand& band) {
  return (band.rows.end - band.rows.first) * band.elements_a_row;
}

}  // namespace

std::vector<Interval> merged(std::vector<Interval> intervals) {
  std::ranges::sort(intervals, {}, &Interval::first);
  std::vector<Interval> joined;
  for (const Interval& each : intervals) {
    if (each.first >= each.end) continue;
    if (joined.empty() || joined.back().end < each.first) joined.push_back(each);
    joined.back().end = std::max(joined.back().end, each.end);
  }
  return joined;
}

Selection::Selection(const hdf5::Handle& space, std::span<const int64_t> shape) {
  const hdf5::Lock lock;
  const H5S_sel_type type = H5Sget_select_type(space.get());
  const int rank = H5Sget_simple_extent_ndims(space.get());
  if (type == H5S_SEL_ALL) {
    everything_ = true;
    for (const int64_t size : shape) axes_.push_back({0, kEndlessBlock, kEndlessBlock, size});
    if (shape.empty()) bands_.push_back({{0, 1}, 1});
  } else if (type == H5S_SEL_HYPERSLABS && H5Sis_regular_hyperslab(space.get()) > 0) {
    read_regular(space.get(), rank);
  } else if (type == H5S_SEL_HYPERSLABS) {
    read_irregular(space.get(), rank);
  }
}

void Selection::read_regular(hid_t space, int rank) {
  std::array<hsize_t, H5S_MAX_RANK> starts{}, strides{}, counts{}, blocks{};
  H5Sget_regular_hyperslab(space, starts.data(), strides.data(), counts.data(), blocks.data());
  for (int i = 0; i < rank; ++i) {
    const bool unlimited = counts[i] == H5S_UNLIMITED || blocks[i] == H5S_UNLIMITED;
    const int64_t block = std::clamp<hsize_t>(blocks[i], 1, kEndlessBlock);
    axes_.push_back(
        {.start = static_cast<int64_t>(starts[i]),
         .stride = std::max<int64_t>(strides[i], block),
         .block = block,
         .steps = unlimited ? kUnlimited : static_cast<int64_t>(counts[i] * blocks[i])});
  }
}

// HDF5 lists disjoint blocks in C order, and two that share a row have all their rows in common.
void Selection::read_irregular(hid_t space, int rank) {
  const hssize_t count = std::max<hssize_t>(H5Sget_select_hyper_nblocks(space), 0);
  std::vector<hsize_t> corners(2 * rank * count);
  H5Sget_select_hyper_blocklist(space, 0, count, corners.data());
  ends_.resize(rank);
  for (hssize_t i = 0; i < count; ++i) {
    const hsize_t* low = &corners[2 * rank * i];
    const hsize_t* high = low + rank;
    int64_t elements = 1;
    for (int axis = 0; axis < rank; ++axis) {
      ends_[axis] = std::max<int64_t>(ends_[axis], high[axis] + 1);
      if (axis > 0) elements *= high[axis] - low[axis] + 1;
    }
    const Interval rows{static_cast<int64_t>(low[0]), static_cast<int64_t>(high[0] + 1)};
    if (bands_.empty() || bands_.back().rows.first != rows.first) bands_.push_back({rows, 0});
    bands_.back().elements_a_row += elements;
  }
}

size_t Selection::unlimited_axis() const {
  return std::ranges::find(axes_, kUnlimited, &Axis::steps) - axes_.begin();
}

bool Selection::is_unlimited() const { return unlimited_axis() < axes_.size(); }

int64_t Selection::steps_within(std::span<const int64_t> shape) const {
  if (shape.size() != axes_.size()) return 0;
  const Axis& axis = axes_[unlimited_axis()];
  const int64_t room = std::max<int64_t>(shape[unlimited_axis()] - axis.start, 0);
  return room / axis.stride * axis.block + std::min(room % axis.stride, axis.block);
}

Selection Selection::first_steps(int64_t steps) const {
  Selection limited = *this;
  limited.axes_[unlimited_axis()].steps = steps;
  return limited;
}

Selection Selection::block(int64_t index) const {
  Selection limited = *this;
  Axis& axis = limited.axes_[unlimited_axis()];
  axis.start += index * axis.stride;
  axis.steps = axis.block;
  return limited;
}

bool Selection::fits(std::span<const int64_t> shape) const {
  std::vector<int64_t> ends = ends_;
  for (const auto& [start, stride, block, steps] : axes_) {
    ends.push_back(steps == 0 ? 0 : start + (steps - 1) / block * stride + (steps - 1) % block + 1);
  }
  return ends.empty() || std::ranges::equal(ends, shape, std::less_equal());
}

int64_t Selection::elements() const {
  int64_t count = axes_.empty() ? 0 : 1;
  for (const Axis& axis : axes_) count *= axis.steps;
  for (const RowBand& band : bands_) count += elements_of(band);
  return count;
}

std::vector<RowBand> Selection::bands() const {
  if (axes_.empty()) return bands_;
  if (elements() == 0) return {};
  const auto [start, stride, block, steps] = axes_.front();
  const int64_t elements_a_row = elements() / steps;
  if (stride == block) return {{{start, start + steps}, elements_a_row}};
  std::vector<RowBand> bands;
  for (int64_t done = 0; done < steps; done += block) {
    const int64_t first = start + done / block * stride;
    bands.push_back({{first, first + std::min(block, steps - done)}, elements_a_row});
  }
  return bands;
}

std::vector<Interval> project(std::span<const Interval> rows, std::span<const RowBand> source,
                              std::span<const RowBand> target) {
  // As positions in the sequence of selected elements.
  std::vector<Interval> positions;
  int64_t start = 0;
  for (const RowBand& band : source) {
    const auto position = [&](int64_t row) {
      return start + (std::clamp(row, band.rows.first, band.rows.end) - band.rows.first) *
                         band.elements_a_row;
    };
    for (auto each = std::ranges::upper_bound(rows, band.rows.first, {}, &Interval::end);
         each != rows.end() && each->first < band.rows.end; ++each) {
      positions.push_back({position(each->first), position(each->end)});
    }
    start += elements_of(band);
  }
  std::vector<Interval> projected;
  start = 0;
  for (const RowBand& band : target) {
    const int64_t end = start + elements_of(band);
    const auto row = [&](int64_t position) {
      return band.rows.first + (std::clamp(position, start, end - 1) - start) / band.elements_a_row;
    };
    for (auto each = std::ranges::upper_bound(positions, start, {}, &Interval::end);
         each != positions.end() && each->first < end; ++each) {
      projected.push_back({row(each->first), row(each->end - 1) + 1});
    }
    start = end;
  }
  return projected;
}

std::vector<Interval> uncovered(std::span<const RowBand> bands, int64_t rows,
                                int64_t elements_a_row) {
  std::map<int64_t, int64_t> changes{{rows, 0}};
  for (const RowBand& band : bands) {
    changes[std::min(band.rows.first, rows)] += band.elements_a_row;
    changes[std::min(band.rows.end, rows)] -= band.elements_a_row;
  }
  std::vector<Interval> gaps;
  int64_t from = 0;
  int64_t covered = 0;
  for (const auto& [row, change] : changes) {
    if (covered < elements_a_row) gaps.push_back({from, row});
    from = row;
    covered += change;
  }
  return merged(std::move(gaps));
}

}  // namespace simclr
