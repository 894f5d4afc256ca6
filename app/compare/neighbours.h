// A few images, and those nearest to them under each run's encoder.
#pragma once

#include <map>

#include "app/compare/image_set.h"
#include "app/runtime/device_options.h"

namespace simclr {

struct NeighbourOptions {
  void declare(OptionSet& options);

  std::string data;
  int sample = 500;
  int queries = 6;
  int count = 8;
  DataOptions reading;
  DeviceOptions hardware{.device = DeviceChoice::kCpu};
};

struct Neighbour {
  int64_t image = 0;
  double similarity = 0;  // the cosine
};

struct ShownImage {
  std::string name;  // empty where the data has none
  std::optional<std::string> label;
  std::string png;  // empty if it could not be read
};

struct RunNeighbours {
  int64_t step = 0;                          // of the checkpoint
  std::vector<std::vector<Neighbour>> rows;  // for each query, nearest first; none if it failed
};

struct Neighbours {
  std::optional<Dataset>
      dataset;  // as the first encoder reads it; without it there is nothing else
  ImageSet source;
  std::vector<int64_t> sample;  // the images that were searched, in rising order
  std::vector<int64_t> queries;
  std::vector<RunNeighbours> runs;
  std::map<int64_t, ShownImage> images;  // the queries and their neighbours
  std::vector<std::string> notes;        // of what could not be made, and why
};

// Collective; only rank 0 has the runs and gets the result. What is missing or damaged becomes a
// note, except that --data which cannot be opened throws AgreedInputError.
Neighbours find_neighbours(const World& world, Console& console, const OptionSet& options,
                           const NeighbourOptions& wanted, std::span<const RecordedRun> runs);

}  // namespace simclr
