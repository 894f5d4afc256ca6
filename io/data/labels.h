// From labels as they are stored to classes numbered from 0.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/data/dataset.h"
#include "io/data/stored_images.h"

namespace simclr {

struct StoredLabels {
  static constexpr int64_t kMissing = std::numeric_limits<int64_t>::min();

  std::vector<int64_t> values;     // one an image; empty without labels
  std::vector<std::string> names;  // of the classes, if known
  // Those of the file's other splits, so that a split which lacks a class numbers the rest alike.
  std::vector<int64_t> elsewhere;
};

// One file's or one split's share of a data set.
struct Piece {
  StoredImagesPointer images;
  StoredLabels labels;
  std::string format;  // such as "HDF5"
};

// "3" and "3.0" are whole numbers.
std::optional<int64_t> whole_number(std::string_view text);
std::optional<int64_t> whole_number(double value);

// Numbers if they all are; else classes in sorted order. An empty text is a missing label. Texts
// after the first `count` are from other splits.
StoredLabels labels_from_text(const std::vector<std::string>& texts, int64_t count);

StoredLabels join_labels(std::vector<Piece>& pieces);

// Notes what was done to the numbers, if anything.
Labels number_classes(StoredLabels stored, std::vector<std::string>& notes);

}  // namespace simclr
