// A run's config.toml records the run's folder as `out`, and that line outlives copying the file.
#pragma once

#include "app/train/train_options.h"
#include "io/run/run_folder.h"

namespace simclr {

// Collective, before anything looks at values.out. Where that comes from a run's record:
//
// - a record in a run folder stands for the folder that it lies in, wherever that is now;
// - a record anywhere else is a template. It may start a run and resume that one, but its `out` is
//   refused with AgreedInputError where it names any other run.
//
// Returns the path of such a template for note_template(), on rank 0; otherwise it is empty.
std::string settle_recorded_out(const World& world, Console& console, const OptionSet& options,
                                TrainOptions& values);

// Lets the template resume the run that it is starting.
void note_template(const RunFolder& folder, const std::string& path);

}  // namespace simclr
