#include "app/eval/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace simclr {
namespace {

using Json = nlohmann::ordered_json;

// Every fold is tested on the same images.
Accuracy mean_of(const std::vector<FoldResult>& folds) {
  Accuracy mean(folds.front().accuracy.images.size());
  mean.images = folds.front().accuracy.images;
  for (size_t label = 0; label < mean.images.size(); ++label) {
    for (const FoldResult& fold : folds) {
      mean.first[label] += fold.accuracy.first[label] / folds.size();
      mean.in_five[label] += fold.accuracy.in_five[label] / folds.size();
    }
  }
  return mean;
}

// The sample standard deviation, of two folds or more.
double stddev_of(const std::vector<FoldResult>& folds, double mean) {
  double squares = 0;
  for (const FoldResult& fold : folds) squares += std::pow(fold.accuracy.top1() - mean, 2);
  return std::sqrt(squares / (folds.size() - 1));
}

double mean_per_class(const Accuracy& accuracy) {
  double sum = 0;
  int classes = 0;
  for (size_t label = 0; label < accuracy.images.size(); ++label) {
    if (accuracy.images[label] == 0) continue;
    sum += accuracy.first[label] / accuracy.images[label];
    ++classes;
  }
  return sum / classes;
}

std::string describe(const FoldResult& fold) {
  std::string text = counted(fold.train_images, "training image");
  for (const auto& [name, value] : fold.settings) text += fmt::format(", {} {:g}", name, value);
  return text;
}

Json to_json(const FoldResult& fold) {
  Json object{{"top1", fold.accuracy.top1()},
              {"top5", fold.accuracy.top5()},
              {"train_images", fold.train_images}};
  for (const auto& [name, value] : fold.settings) object[name] = value;
  return object;
}

}  // namespace

void Report::print(Console& console) const {
  const Accuracy mean = mean_of(folds);
  console.say("");
  console.say(" images    top-1    top-5  class");
  for (size_t label = 0; label < class_names.size(); ++label) {
    const double images = mean.images[label];
    if (images == 0) continue;
    console.say(fmt::format("{:7.0f}  {:6.2f}%  {:6.2f}%  {}", images,
                            100 * mean.first[label] / images, 100 * mean.in_five[label] / images,
                            class_names[label]));
  }
  console.say("");
  for (size_t i = 0; folds.size() > 1 && i < folds.size(); ++i) {
    console.say(fmt::format("Fold {}: top-1 {:.2f}% ({})", i, 100 * folds[i].accuracy.top1(),
                            describe(folds[i])));
  }
  console.say(fmt::format(
      "{}: top-1 {:.2f}%, top-5 {:.2f}%, mean of the classes {:.2f}%, on {} ({})", method,
      100 * mean.top1(), 100 * mean.top5(), 100 * mean_per_class(mean),
      counted(std::llround(mean.count()), "test image"),
      folds.size() == 1 ? describe(folds.front())
                        : fmt::format("mean of {} folds, standard deviation {:.2f}", folds.size(),
                                      100 * stddev_of(folds, mean.top1()))));
}

std::string Report::json() const {
  const Accuracy mean = mean_of(folds);
  Json object{{"method", method},
              {"top1", mean.top1()},
              {"top5", mean.top5()},
              {"mean_per_class", mean_per_class(mean)},
              {"test_images", std::llround(mean.count())}};
  if (folds.size() == 1) {
    object.update(to_json(folds.front()));
  } else {
    object["top1_std"] = stddev_of(folds, mean.top1());
    for (const FoldResult& fold : folds) object["folds"].push_back(to_json(fold));
  }
  for (size_t label = 0; label < class_names.size(); ++label) {
    const double images = mean.images[label];
    if (images == 0) continue;
    object["per_class"].push_back({{"name", class_names[label]},
                                   {"images", std::llround(images)},
                                   {"top1", mean.first[label] / images},
                                   {"top5", mean.in_five[label] / images}});
  }
  // A class may be a folder, whose name need not be UTF-8.
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace simclr
