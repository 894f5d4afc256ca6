// Counts right answers, by class.
#pragma once

#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "app/runtime/world.h"

namespace simclr {

// Counts are doubles because ranks can sum those; they stay whole and exact.
struct Accuracy {
  explicit Accuracy(size_t classes) : images(classes), first(classes), in_five(classes) {}

  // A class without a score, or with one that is not finite, is never the answer. Of equal scores
  // the lower class wins.
  template <class Score>
  void add(std::span<Score> scores, int32_t label) {
    ++images[label];
    if (label >= std::ssize(scores) || !std::isfinite(scores[label])) return;
    int better = 0;
    for (int32_t other = 0; other < std::ssize(scores); ++other)
      better += other < label ? scores[other] >= scores[label] : scores[other] > scores[label];
    first[label] += better == 0;
    in_five[label] += better < 5;
  }

  // Collective.
  void sum_over_ranks(const World& world) {
    for (std::vector<double>* counts : {&images, &first, &in_five}) world.all_reduce_sum(*counts);
  }

  double count() const { return total(images); }
  double top1() const { return total(first) / count(); }
  double top5() const { return total(in_five) / count(); }

  std::vector<double> images;
  std::vector<double> first;
  std::vector<double> in_five;

 private:
  static double total(const std::vector<double>& counts) {
    return std::accumulate(counts.begin(), counts.end(), 0.0);
  }
};

}  // namespace simclr
