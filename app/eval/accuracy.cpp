#include "app/eval/accuracy.h"

#include <algorithm>
#include <numeric>

namespace simclr {
namespace {

double total(const std::vector<double>& counts) {
  return std::accumulate(counts.begin(), counts.end(), 0.0);
}

// Of figure(class), over the classes whose weight is not 0.
template <class Weight, class Figure>
double mean_of_classes(int32_t classes, const Weight& weight, const Figure& figure) {
  double sum = 0;
  int count = 0;
  for (int32_t label = 0; label < classes; ++label) {
    if (weight(label) == 0) continue;
    sum += figure(label);
    ++count;
  }
  return sum / count;
}

double probability_of(std::span<const double> probabilities, int32_t label) {
  return label < std::ssize(probabilities) ? probabilities[label] : 0;
}

bool is_in_five(std::span<const double> probabilities, int32_t label) {
  const double own = probability_of(probabilities, label);
  int better = 0;
  for (int32_t other = 0; other < std::ssize(probabilities); ++other)
    better += other < label ? probabilities[other] >= own : probabilities[other] > own;
  return own > 0 && better < 5;
}

// Collective. `own_scores` are, by class, those that this rank's images have for their own class.
std::vector<double> count_ordered_pairs(const World& world, const Scores& scores,
                                        std::vector<std::vector<double>> own_scores) {
  const auto classes = static_cast<int32_t>(own_scores.size());
  std::vector<std::vector<double>> positives(classes);
  for (const auto& of_rank : world.all_gather(std::move(own_scores))) {
    for (int32_t label = 0; label < classes; ++label)
      positives[label].insert(positives[label].end(), of_rank[label].begin(), of_rank[label].end());
  }
  for (std::vector<double>& sorted : positives) std::ranges::sort(sorted);

  std::vector<double> pairs(classes);
  scores([&](int32_t label, std::span<const double> probabilities) {
    for (int32_t other = 0; other < classes; ++other) {
      if (other == label) continue;
      const auto ties =
          std::ranges::equal_range(positives[other], probability_of(probabilities, other));
      pairs[other] += (positives[other].end() - ties.end()) + 0.5 * ties.size();
    }
  });
  world.all_reduce_sum(pairs);
  return pairs;
}

}  // namespace

int32_t predicted_class(std::span<const double> probabilities) {
  return std::ranges::max_element(probabilities) - probabilities.begin();
}

double Accuracy::count() const { return total(images); }
double Accuracy::top1() const { return total(first) / count(); }
double Accuracy::top5() const { return total(in_five) / count(); }

double Accuracy::balanced() const {
  return mean_of_classes(
      images.size(), [this](int32_t label) { return images[label]; },
      [this](int32_t label) { return first[label] / images[label]; });
}

double Accuracy::auc(int32_t label) const {
  const auto of_class = [this, all = count()](int32_t each) {
    return ordered_pairs[each] / (images[each] * (all - images[each]));
  };
  if (label != kNoLabel) return of_class(label);
  return mean_of_classes(
      images.size(), [this](int32_t each) { return images[each]; }, of_class);
}

double Accuracy::f1(int32_t label) const {
  const auto mentions = [this](int32_t each) { return images[each] + predicted[each]; };
  const auto of_class = [&](int32_t each) { return 2 * first[each] / mentions(each); };
  return label == kNoLabel ? mean_of_classes(images.size(), mentions, of_class) : of_class(label);
}

Accuracy measure_accuracy(const World& world, int classes, const Scores& scores) {
  const std::vector<double> zeros(classes);
  Accuracy accuracy{zeros, zeros, zeros, zeros};
  if (zeros.size() <= Accuracy::kMostConfusionClasses)
    accuracy.confusion.resize(zeros.size() * classes);
  std::vector<std::vector<double>> own_scores(classes);
  scores([&](int32_t label, std::span<const double> probabilities) {
    const int32_t answer = predicted_class(probabilities);
    ++accuracy.images[label];
    ++accuracy.predicted[answer];
    accuracy.first[label] += answer == label;
    accuracy.in_five[label] += is_in_five(probabilities, label);
    if (!accuracy.confusion.empty()) ++accuracy.confusion[label * classes + answer];
    own_scores[label].push_back(probability_of(probabilities, label));
  });
  for (std::vector<double>* counts : {&accuracy.images, &accuracy.first, &accuracy.in_five,
                                      &accuracy.predicted, &accuracy.confusion}) {
    world.all_reduce_sum(*counts);
  }
  accuracy.ordered_pairs = count_ordered_pairs(world, scores, std::move(own_scores));
  return accuracy;
}

}  // namespace simclr
