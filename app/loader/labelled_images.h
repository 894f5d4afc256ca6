// Which images an evaluation uses, and their classes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/dataset/dataset.h"

namespace simclr {

struct LabelledImages {
  int64_t size() const { return std::ssize(images); }
  // Those at these positions.
  LabelledImages at(std::span<const int64_t> positions) const;
  // Whether there are images, and all are of one class. No accuracy is then worth giving.
  bool has_one_class() const;

  std::vector<int64_t> images;  // in the data set
  std::vector<int32_t> labels;  // one for each of them
};

// Some or all of a data set's images.
struct Subset {
  int64_t size() const { return images.empty() ? dataset.size() : std::ssize(images); }
  int64_t operator[](int64_t position) const {
    return images.empty() ? position : images[position];
  }

  const Dataset& dataset;
  std::span<const int64_t> images;  // empty for all
};

// All that have a label, in the data's order.
LabelledImages labelled_images(std::span<const int32_t> labels);

// With the label 0, which only tells a readable image from the others.
LabelledImages all_images(const Dataset& dataset);

// Rising positions: quota(n) of each class of n images, chosen at random. A larger quota adds to
// what a smaller one chose.
std::vector<int64_t> choose_by_class(std::span<const int32_t> labels, uint64_t seed,
                                     const std::function<int64_t(int64_t)>& quota);

// A fixed random choice of at most `most` of [0, count), in random order.
std::vector<int64_t> choose_at_most(int64_t count, int64_t most);

// A file like STL-10's fold_indices.txt: a line a fold, of indices from 0. Throws InputError.
std::vector<LabelledImages> read_folds(const std::string& path, std::span<const int32_t> labels);

}  // namespace simclr
