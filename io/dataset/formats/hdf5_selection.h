// One side of a virtual dataset's mapping, reduced to rows. HDF5's own operations on selections
// take quadratic time when thousands are joined.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/hdf5/handles.h"

namespace simclr {

// Indices from `first` up to `end`.
struct Interval {
  int64_t first = 0;
  int64_t end = 0;
};

// Sorted, and with those that touch joined.
std::vector<Interval> merged(std::vector<Interval> intervals);

// Rows that each have the same number of selected elements.
struct RowBand {
  Interval rows;
  int64_t elements_a_row = 0;
};

class Selection {
 public:
  // `shape` is that of the array, which a selection of everything does not store.
  Selection(const hdf5::Handle& space, std::span<const int64_t> shape);

  bool is_everything() const { return everything_; }

  // One axis may repeat its blocks without end. The next three are for such a selection.
  bool is_unlimited() const;
  // How many indices of that axis it selects in an array of this shape.
  int64_t steps_within(std::span<const int64_t> shape) const;
  Selection first_steps(int64_t steps) const;
  Selection block(int64_t index) const;

  // These are for a limited one.
  bool fits(std::span<const int64_t> shape) const;
  int64_t elements() const;
  std::vector<RowBand> bands() const;  // in order

 private:
  static constexpr int64_t kUnlimited = -1;

  struct Axis {
    int64_t start;
    int64_t stride;
    int64_t block;
    int64_t steps;  // indices selected, or kUnlimited
  };

  void read_regular(hid_t space, int rank);
  void read_irregular(hid_t space, int rank);
  size_t unlimited_axis() const;

  bool everything_ = false;
  std::vector<Axis> axes_;  // of a regular selection
  // Of any other.
  std::vector<RowBand> bands_;
  std::vector<int64_t> ends_;
};

// The rows of `target` that take an element from these merged rows of `source`. A mapping pairs
// the elements of its two sides in C order.
std::vector<Interval> project(std::span<const Interval> rows, std::span<const RowBand> source,
                              std::span<const RowBand> target);

// The rows of an array in which the bands together have fewer than `elements_a_row` elements.
std::vector<Interval> uncovered(std::span<const RowBand> bands, int64_t rows,
                                int64_t elements_a_row);

}  // namespace simclr
