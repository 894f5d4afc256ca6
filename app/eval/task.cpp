#include "app/eval/task.h"

#include <fmt/format.h>

#include <algorithm>

#include "app/eval/overlap.h"
#include "io/dataset/infer/classes.h"
#include "io/dataset/labels/class_list.h"
#include "io/util/sorted.h"

namespace simclr {
namespace {

void require_labels(const Labels& labels, std::string_view side, const std::string& spec) {
  const LabelledImages labelled = labelled_images(labels.values);
  if (labelled.has_one_class()) {
    throw InputError(fmt::format(
        "--{0}-data {1} has one class, '{2}', which gives no accuracy; pick a part that has "
        "several, or name the labels with --{0}-labels",
        side, spec, labels.class_names[labelled.labels[0]]));
  }
  if (labelled.size() > 0) return;
  throw InputError(
      fmt::format("--{0}-data {1} has no labels; pick a part that has, or name them with "
                  "--{0}-labels or, in a table of images, with --label-column",
                  side, spec));
}

std::vector<bool> occurring(std::span<const int32_t> labels, size_t classes) {
  std::vector<bool> occurs(classes);
  for (const int32_t label : labels) {
    if (label != kNoLabel) occurs[label] = true;
  }
  return occurs;
}

void warn_about_test_images(const EvalTask& task, Console& console) {
  if (const int64_t count = task.test.dataset.size() - task.test_images.size(); count > 0)
    console.warn(fmt::format("leaving out {} without a label", counted(count, "test image")));
  const std::vector<int32_t>& labels = task.test_images.labels;
  const std::vector<bool> is_known =
      occurring(task.train.dataset.labels().values, task.class_names.size());
  const auto is_unknown = [&](int32_t label) { return !is_known[label]; };
  const auto first = std::find_if(labels.begin(), labels.end(), is_unknown);
  if (first == labels.end()) return;
  console.warn(fmt::format("--train-data lacks the class of {}, such as '{}'; all count as wrong",
                           counted(std::count_if(first, labels.end(), is_unknown), "test image"),
                           task.class_names[*first]));
}

}  // namespace

EvalTask::EvalTask(const World& world, Console& console, const Dataset& train, const Dataset& test,
                   const TaskOptions& options)
    : train(console, train), test(console, test), label_fraction_(options.label_fraction) {
  world.sync_errors([&] {
    match_labels(console, options);
    choose_positive_class(options.positive_class);
    list_trials(options);
  });
  std::vector<int64_t> learned;
  for (const Trial& trial : trials) {
    std::ranges::copy(images_of(trial).images, std::back_inserter(learned));
    learned = distinct(std::move(learned));
  }
  warn_of_overlap(world, console, {{train, learned}, "--train-data"},
                  {{test, test_images.images}, "--test-data"});
}

void EvalTask::match_labels(Console& console, const TaskOptions& options) {
  const Labels& known = train.dataset.labels();
  require_labels(known, "train", options.train_data);
  require_labels(test.dataset.labels(), "test", options.test_data);
  const std::optional<MatchedClasses> matched = match_classes(known, test.dataset.labels());
  if (!matched) {
    throw InputError(fmt::format(
        "--train-data and --test-data have no class in common: the first of each are '{}' and "
        "'{}'. trainer inspect lists them",
        known.class_names.front(), test.dataset.labels().class_names.front()));
  }
  if (!matched->doubt.empty())
    console.warn("of the classes of --train-data and --test-data, " + matched->doubt);
  class_names = matched->labels.class_names;
  train_classes = static_cast<int>(known.class_names.size());
  test_images = labelled_images(matched->labels.values);
  warn_about_test_images(*this, console);
}

// Unused class numbers do not count, so labels 2 and 4 are two classes.
void EvalTask::choose_positive_class(const std::string& name) {
  const std::vector<bool> is_tested = occurring(test_images.labels, class_names.size());
  if (name.empty()) {
    const std::vector<bool> is_known = occurring(train.dataset.labels().values, is_tested.size());
    if (is_known == is_tested && std::ranges::count(is_tested, true) == 2)
      positive_class = std::ranges::max(test_images.labels);
    return;
  }
  positive_class = ClassList(class_names).find(name);
  if (positive_class != kNoLabel && is_tested[positive_class]) return;
  std::vector<std::string> tested;
  for (size_t label = 0; label < class_names.size(); ++label) {
    if (is_tested[label]) tested.push_back(class_names[label]);
  }
  throw InputError(fmt::format("--positive-class '{}' is not among the classes of --test-data: {}",
                               name, listed(tested)));
}

void EvalTask::list_trials(const TaskOptions& options) {
  const std::vector<int32_t>& labels = train.dataset.labels().values;
  const bool has_folds = !options.folds.empty();
  folds_ = has_folds ? read_folds(options.folds, labels) : std::vector{labelled_images(labels)};
  for (size_t fold = 0; fold < folds_.size(); ++fold) {
    if (!folds_[fold].has_one_class()) continue;
    throw InputError(fmt::format(
        "--folds {}: fold {} has one class, '{}', which gives no accuracy; give each fold "
        "images of several",
        options.folds, fold, class_names[folds_[fold].labels[0]]));
  }
  if (options.seed > std::numeric_limits<int64_t>::max() - (options.repeats - 1))
    throw InputError("--seed is too large to leave a seed for each of --repeats");
  for (int repeat = 0; repeat < options.repeats; ++repeat) {
    for (int fold = 0; fold < std::ssize(folds_); ++fold) {
      Trial& trial = trials.emplace_back(Trial{options.seed + repeat});
      if (options.repeats > 1) trial.repeat = repeat;
      if (has_folds) trial.fold = fold;
    }
  }
}

// A fraction keeps an image of every class.
LabelledImages EvalTask::images_of(const Trial& trial) const {
  const LabelledImages& fold = folds_[trial.fold.value_or(0)];
  if (label_fraction_ == 1) return fold;
  return fold.at(choose_by_class(fold.labels, trial.seed, [&](int64_t images) {
    return std::max<int64_t>(std::llround(label_fraction_ * images), 1);
  }));
}

}  // namespace simclr
