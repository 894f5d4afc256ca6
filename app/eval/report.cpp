#include "app/eval/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace simclr {
namespace {

using Json = nlohmann::ordered_json;
using Trials = std::vector<TrialResult>;
using Figure = std::function<double(const Accuracy&)>;

constexpr size_t kMostPrintedClasses = 20;  // of the confusion matrix

struct Metric {
  std::string key;
  std::string title;
  Figure figure;
};

std::vector<Metric> metrics_of(const Report& report) {
  const int32_t positive = report.positive_class;
  return {{"top1", "top-1", &Accuracy::top1},
          {"top5", "top-5", &Accuracy::top5},
          {"balanced_accuracy", "balanced accuracy", &Accuracy::balanced},
          {"auc", "ROC AUC", [=](const Accuracy& each) { return each.auc(positive); }},
          {"f1", "F1", [=](const Accuracy& each) { return each.f1(positive); }}};
}

double mean_of(const Trials& trials, const Figure& figure) {
  double sum = 0;
  for (const TrialResult& each : trials) sum += figure(each.accuracy);
  return sum / trials.size();
}

// The sample standard deviation, of two trials or more.
double stddev_of(const Trials& trials, const Figure& figure) {
  const double mean = mean_of(trials, figure);
  double squares = 0;
  for (const TrialResult& each : trials) squares += std::pow(figure(each.accuracy) - mean, 2);
  return std::sqrt(squares / (trials.size() - 1));
}

// Of a class that has test images. Every trial is tested on the same ones.
struct ClassFigures {
  ClassFigures(const Trials& trials, int32_t label)
      : images(std::llround(trials.front().accuracy.images[label])),
        top1(mean_of(trials, [&](const Accuracy& each) { return each.first[label] / images; })),
        top5(mean_of(trials, [&](const Accuracy& each) { return each.in_five[label] / images; })),
        auc(mean_of(trials, [&](const Accuracy& each) { return each.auc(label); })),
        f1(mean_of(trials, [&](const Accuracy& each) { return each.f1(label); })) {}

  int64_t images;
  double top1;
  double top5;
  double auc;
  double f1;
};

std::vector<int32_t> tested_classes(const Trials& trials) {
  const std::vector<double>& images = trials.front().accuracy.images;
  std::vector<int32_t> labels;
  for (int32_t label = 0; label < std::ssize(images); ++label) {
    if (images[label] > 0) labels.push_back(label);
  }
  return labels;
}

double confused(const Trials& trials, size_t truth, size_t answer) {
  return mean_of(trials, [&](const Accuracy& each) {
    return each.confusion[truth * each.images.size() + answer];
  });
}

std::string describe(const TrialResult& result) {
  std::string text = counted(result.train_images, "training image");
  for (const auto& [name, value] : result.settings) text += fmt::format(", {} {:g}", name, value);
  return text;
}

std::string name_of(const Trial& trial) {
  if (!trial.repeat) return fmt::format("Fold {}", *trial.fold);
  return fmt::format("Seed {}{}", trial.seed,
                     trial.fold ? fmt::format(", fold {}", *trial.fold) : "");
}

std::string_view plural_of(const Trials& trials) {
  return trials.front().trial.repeat ? "repeats" : "folds";
}

void print_classes(const Report& report, Console& console) {
  console.say(" images    top-1    top-5  class");
  for (const int32_t label : tested_classes(report.trials)) {
    const ClassFigures own(report.trials, label);
    console.say(fmt::format("{:7}  {:6.2f}%  {:6.2f}%  {}", own.images, 100 * own.top1,
                            100 * own.top5, report.class_names[label]));
  }
  console.say("");
}

// Without the classes that neither occur nor are predicted.
void print_confusion(const Report& report, Console& console) {
  const Trials& trials = report.trials;
  std::vector<int32_t> shown;
  for (int32_t label = 0; label < std::ssize(report.class_names); ++label) {
    const Figure uses = [&](const Accuracy& of) { return of.images[label] + of.predicted[label]; };
    if (mean_of(trials, uses) > 0) shown.push_back(label);
  }
  if (shown.size() > kMostPrintedClasses || trials.front().accuracy.confusion.empty()) return;
  console.say("Confusion matrix, with a row per true class and a column per predicted class:");
  for (const int32_t truth : shown) {
    std::string line;
    for (const int32_t answer : shown)
      line += fmt::format(" {:6.{}f}", confused(trials, truth, answer), trials.size() > 1 ? 1 : 0);
    console.say(fmt::format("{}  {}", line, report.class_names[truth]));
  }
  console.say("");
}

void print_metrics(const Report& report, Console& console) {
  const bool has_spread = report.trials.size() > 1;
  const int width = has_spread ? 18 : 11;
  const auto cell = [&](const Trials& trials, const Figure& figure) {
    std::string text = fmt::format("{:.2f}%", 100 * mean_of(trials, figure));
    if (has_spread) text += fmt::format(" +- {:5.2f}", 100 * stddev_of(trials, figure));
    return fmt::format("{:>{}}", text, width);
  };
  if (!report.baseline.empty())
    console.say(
        fmt::format("{:17}{:>{}}{:>{}}     gain", "", "trained", width, "untrained", width));
  for (const auto& [key, title, figure] : metrics_of(report)) {
    std::string line = fmt::format("{:17}{}", title, cell(report.trials, figure));
    if (!report.baseline.empty()) {
      const double gain = mean_of(report.trials, figure) - mean_of(report.baseline, figure);
      line += fmt::format("{}  {:+7.2f}", cell(report.baseline, figure), 100 * gain);
    }
    console.say(line);
  }
  console.say(report.positive_class == kNoLabel
                  ? "ROC AUC and F1 are means over the classes, each against the rest."
                  : fmt::format("ROC AUC and F1 take '{}' as the positive class.",
                                report.class_names[report.positive_class]));
  console.say("");
}

Json trial_json(const Report& report, const TrialResult& result) {
  Json object;
  for (const Metric& metric : metrics_of(report))
    object[metric.key] = metric.figure(result.accuracy);
  object["train_images"] = result.train_images;
  for (const auto& [name, value] : result.settings) object[name] = value;
  if (!result.trial.repeat) return object;
  object["seed"] = result.trial.seed;
  if (result.trial.fold) object["fold"] = *result.trial.fold;
  return object;
}

Json confusion_json(const Trials& trials) {
  const Accuracy& first = trials.front().accuracy;
  Json rows;
  for (size_t truth = 0; !first.confusion.empty() && truth < first.images.size(); ++truth) {
    Json& row = rows.emplace_back();
    for (size_t answer = 0; answer < first.images.size(); ++answer) {
      const double images = confused(trials, truth, answer);
      row.push_back(trials.size() > 1 ? Json(images) : Json(std::llround(images)));
    }
  }
  return rows;
}

Json results_json(const Report& report, const Trials& trials) {
  Json object{{"method", report.method}};
  for (const auto& [key, title, figure] : metrics_of(report)) {
    object[key] = mean_of(trials, figure);
    if (trials.size() > 1) object[key + "_std"] = stddev_of(trials, figure);
  }
  object["mean_per_class"] = mean_of(trials, &Accuracy::balanced);
  object["test_images"] = std::llround(trials.front().accuracy.count());
  if (trials.size() == 1) {
    object.update(trial_json(report, trials.front()));
  } else {
    for (const TrialResult& result : trials)
      object[std::string(plural_of(trials))].push_back(trial_json(report, result));
  }
  for (const int32_t label : tested_classes(trials)) {
    const ClassFigures own(trials, label);
    object["per_class"].push_back({{"name", report.class_names[label]},
                                   {"images", own.images},
                                   {"top1", own.top1},
                                   {"top5", own.top5},
                                   {"auc", own.auc},
                                   {"f1", own.f1}});
  }
  object["positive_class"] =
      report.positive_class == kNoLabel ? Json() : Json(report.class_names[report.positive_class]);
  object["classes"] = report.class_names;
  object["confusion"] = confusion_json(trials);
  return object;
}

}  // namespace

void Report::print(Console& console) const {
  console.say("");
  print_classes(*this, console);
  print_confusion(*this, console);
  print_metrics(*this, console);
  for (size_t i = 0; trials.size() > 1 && i < trials.size(); ++i) {
    console.say(fmt::format("{}: top-1 {:.2f}% ({})", name_of(trials[i].trial),
                            100 * trials[i].accuracy.top1(), describe(trials[i])));
  }
  console.say(fmt::format(
      "{}: top-1 {:.2f}%, top-5 {:.2f}%, mean of the classes {:.2f}%, on {} ({})", method,
      100 * mean_of(trials, &Accuracy::top1), 100 * mean_of(trials, &Accuracy::top5),
      100 * mean_of(trials, &Accuracy::balanced),
      counted(std::llround(trials.front().accuracy.count()), "test image"),
      trials.size() == 1
          ? describe(trials.front())
          : fmt::format("mean of {} {}, standard deviation {:.2f}", trials.size(),
                        plural_of(trials), 100 * stddev_of(trials, &Accuracy::top1))));
}

std::string Report::json() const {
  Json object = results_json(*this, trials);
  if (!baseline.empty()) object["baseline"] = results_json(*this, baseline);
  // A class may be a folder, whose name need not be UTF-8.
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace simclr
