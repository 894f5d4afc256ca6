// A few rows of an array, for telling how its axes are meant. A picture is smoother along its own
// rows and columns than along any other axis.
#pragma once

#include "io/dataset/formats/container.h"
#include "io/image/stored_image.h"

namespace simclr {

class RowSample {
 public:
  // Of plain numbers.
  RowSample(const Container& container, const ArrayInfo& array);

  // Mean absolute differences in rank: of each row from the next, and of pixels from the one above
  // or to their left, where a row has this layout.
  double between_rows() const { return between_rows_; }
  double down(const PixelLayout& layout) const { return difference(layout.transposed()); }
  double across(const PixelLayout& layout) const { return difference(layout); }
  // Of the last pixel of each line from the first of the next.
  double at_line_ends(PixelLayout layout) const;

  int64_t distinct_values() const { return distinct_values_; }

 private:
  double difference(const PixelLayout& layout) const;

  std::vector<std::vector<double>> rows_;
  double between_rows_ = 0;
  int64_t distinct_values_ = 0;
};

}  // namespace simclr
