// What `eval` learns from and is tested on.
#pragma once

#include <optional>

#include "app/eval/feature_reader.h"

namespace simclr {

struct TaskOptions {
  std::string train_data;  // these two are for messages
  std::string test_data;
  std::string folds;
  double label_fraction = 1;
  int repeats = 1;
  int64_t seed = 0;
  std::string positive_class;
};

// One classifier that is trained and tested.
struct Trial {
  int64_t seed = 0;
  std::optional<int> repeat;  // without --repeats or --folds, there is no number
  std::optional<int> fold;
};

class EvalTask {
 public:
  // Collective. Refuses labels that give no accuracy, and warns of what could mislead.
  EvalTask(const World& world, Console& console, const Dataset& train, const Dataset& test,
           const TaskOptions& options);

  size_t folds() const { return folds_.size(); }
  // Those of `train` that it learns from.
  LabelledImages images_of(const Trial& trial) const;

  EvalData train;
  EvalData test;
  LabelledImages test_images;
  int train_classes = 0;
  std::vector<std::string> class_names;  // and then those that only the test set has
  int32_t positive_class = kNoLabel;     // none, if AUC and F1 are means over the classes
  std::vector<Trial> trials;             // each repeat's folds in turn

 private:
  void match_labels(Console& console, const TaskOptions& options);
  void choose_positive_class(const std::string& name);
  void list_trials(const TaskOptions& options);

  double label_fraction_;
  std::vector<LabelledImages> folds_;
};

}  // namespace simclr
