// How well a classifier's scores match the labels. Each figure is scikit-learn's of that name.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "app/runtime/world.h"
#include "io/dataset/labels/labels.h"

namespace simclr {

// Calls `use` with the label and the class probabilities of each of this rank's test images, and
// with the same ones every time. Classes after the last probability have none. It may be
// collective.
using UseScores = std::function<void(int32_t label, std::span<const double> probabilities)>;
using Scores = std::function<void(const UseScores& use)>;

// The most probable class. Of equally probable ones the lowest wins.
int32_t predicted_class(std::span<const double> probabilities);

// Counts are doubles because ranks can sum those; they stay exact.
struct Accuracy {
  static constexpr size_t kMostConfusionClasses = 2048;

  double count() const;
  double top1() const;
  double top5() const;
  // The mean recall of the classes that have test images.
  double balanced() const;

  // These two are of one class against the rest. For kNoLabel they are unweighted means: of the
  // classes that have test images, and for F1 also of those that were only predicted.
  double auc(int32_t label) const;
  double f1(int32_t label) const;

  // By class.
  std::vector<double> images;
  std::vector<double> first;    // images whose class is the answer
  std::vector<double> in_five;  // a class of probability 0 is not among the five
  std::vector<double> predicted;
  // Pairs of one of its images and another class's, where its own has the higher probability of
  // it. A tie counts half.
  std::vector<double> ordered_pairs;

  // [true class, predicted class]; empty beyond kMostConfusionClasses.
  std::vector<double> confusion;
};

// Collective. Goes through the scores twice, and keeps one number per image.
Accuracy measure_accuracy(const World& world, int classes, const Scores& scores);

}  // namespace simclr
