#pragma once

#include "app/compare/recorded_run.h"
#include "app/compare/thumbnail.h"

namespace simclr {

// The grids of their first step's views that runs keep for TensorBoard.
struct SampleViews {
  static SampleViews read(std::span<const RecordedRun> runs);

  struct Grid {
    Picture image;
    std::vector<int> runs;  // that have exactly this one
  };
  std::vector<Grid> grids;
  std::vector<std::string> notes;  // why the other runs have none
};

}  // namespace simclr
