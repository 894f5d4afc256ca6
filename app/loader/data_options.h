// The options that say how a data set is read, for every command that reads one.
#pragma once

#include <string>

#include "app/cli/console.h"
#include "app/cli/option_set.h"
#include "app/runtime/world.h"
#include "io/dataset/infer/infer.h"

namespace simclr {

// --data. Its help begins with `purpose`, such as "Training images".
Option& declare_data(OptionSet& options, std::string& field, std::string_view purpose);

// An option whose value is as that of --labels.
Option& declare_labels(OptionSet& options, std::string name, std::string& field, std::string help);

// What it is, and below that how it is read.
void announce_data(Console& console, std::string_view title, const Dataset& dataset);

struct DataOptions {
  void declare(OptionSet& options);

  // Collective. `spec` is PATH[:PART]. Prints the data set's warnings.
  Dataset open(const World& world, Console& console, const std::string& spec,
               TrainingData training = {}) const;

  std::string labels;
  std::string channels;
  std::string pixel_range;
  ChannelAxis channel_axis = ChannelAxis::kAuto;
  std::string axes;
  std::string formats;
  std::string image_root;
  std::string path_template;
  std::string label_column;
  double decode_gibibytes = 4;
  int64_t most_unreadable = -1;
  int reader_threads = 0;
  bool not_finite_is_unreadable = false;  // no option sets this
};

}  // namespace simclr
