// The options that say how a data set is read, for every command that reads one.
#pragma once

#include <string>

#include "app/comm/world.h"
#include "app/console.h"
#include "app/options/option_set.h"
#include "io/dataset/dataset.h"

namespace simclr {

// An option whose value is as that of --labels.
Option& declare_labels(OptionSet& options, std::string name, std::string& field, std::string help);

struct DataOptions {
  void declare(OptionSet& options);

  // Collective. `spec` is PATH[:PART]. Prints the data set's warnings.
  Dataset open(const World& world, Console& console, const std::string& spec) const;

  std::string labels;
  std::string pixel_range;
  ChannelAxis channel_axis = ChannelAxis::kAuto;
  double decode_gibibytes = 4;
  int64_t most_unreadable = -1;
  int reader_threads = 0;
};

}  // namespace simclr
