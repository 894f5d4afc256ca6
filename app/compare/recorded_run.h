// What a run folder says of its run. Nothing here writes to the folder or takes its lock.
#pragma once

#include <span>

#include "app/compare/recorded_options.h"
#include "app/compare/run_log.h"
#include "io/run/checkpoint.h"
#include "io/run/run_folder.h"

namespace simclr {

// Checksums from a checkpoint. Each is empty if the run does not record it.
struct Fingerprints {
  std::string data;
  std::string labels;   // and which images have them
  std::string weights;  // at the start
};

struct RecordedRun {
  // These two are 0 where they are not known.
  int64_t epochs() const;
  int64_t total_steps() const { return epochs() * steps_per_epoch; }
  Fingerprints fingerprints() const;

  RunFolder folder;
  std::string name;  // the path, without the folders that all runs share
  RecordedOptions options;
  RunLog log;
  std::optional<CheckpointHeader> checkpoint;  // the newest that opens
  int64_t step = 0;                            // the last in the log or in that checkpoint
  int64_t steps_per_epoch = 0;                 // 0 if it is not known
  std::vector<std::string> notes;              // of what is missing or damaged
};

// Each path is a run folder, or has some up to two levels below it, or further below in the folders
// that eval makes. Throws InputError.
std::vector<RecordedRun> read_runs(std::span<const std::string> paths);

struct ComparedOptions {
  std::vector<std::string> differing;
  std::vector<std::pair<std::string, Option::Value>> shared;
};
// Each option is compared among the runs that know it.
ComparedOptions compare_options(std::span<const RecordedRun> runs);

}  // namespace simclr
