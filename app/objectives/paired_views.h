// Helpers for the objectives that work on an image's two views as rows 2i and 2i + 1.
#pragma once

#include <algorithm>
#include <cmath>

#include "app/objectives/objective.h"

namespace simclr {

inline constexpr int kPair = 2;

// A row for each image: that of its view 0 or 1.
inline Matrix view_rows(std::span<float> pairs, int width, int view) {
  return Matrix::dense(pairs, kPair * width).column_range(view * width, width);
}

// For so many views, with gradients and L2 normalisation if asked for.
inline Embeddings allocate_embeddings(Memory& memory, int64_t rows, int width, bool with_gradients,
                                      bool normalized) {
  const auto array = [&](bool wanted, int64_t count) {
    return wanted ? memory.array<float>(Use::kLoss, count) : std::span<float>();
  };
  return {width, array(true, rows * width), array(with_gradients, rows * width),
          array(normalized, rows)};
}

// The standard deviation of unit vectors about their mean, from the sums of their columns.
inline double spread_of_sums(std::span<const double> sums, double count) {
  double variance = 1;
  for (const double sum : sums) variance -= sum * sum / count / count;
  return std::sqrt(std::max(variance, 0.0));
}

// A rank's images in pieces that bound the memory of a loss.
struct Chunks {
  Chunks() = default;
  Chunks(const BatchShares& shares, int most_images)
      : size(std::min(shares.most_owned(), most_images)),
        slots((shares.most_owned() + size - 1) / size),
        owned(shares.owned()) {}

  // With the chunk's number, its first image among the rank's, and its count of them.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (int first = 0; first < owned; first += size)
      visit(first / size, first, std::min(size, owned - first));
  }

  int size = 1;
  int slots = 0;  // the most chunks that any rank has
  int owned = 0;
};

}  // namespace simclr
