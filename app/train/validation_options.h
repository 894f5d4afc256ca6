#pragma once

#include <string>

#include "app/cli/option_set.h"

namespace simclr {

struct ValidationOptions {
  void declare(OptionSet& options);
  // Fills in the interval's default. Throws InputError.
  void resolve(const OptionSet& options, int epochs);

  // The start of a run is always due.
  bool is_due(int64_t step, int64_t steps_per_epoch) const;

  std::string data;
  std::string labels;
  int64_t every = 0;
  int64_t every_epochs = 0;
  int64_t most_images = 10'000;
  int64_t most_references = 50'000;
};

}  // namespace simclr
