// Whose range RGB, or one channel, gets: the user's, the training data's, the format's or the
// sample's.
#pragma once

#include "io/dataset/infer/infer.h"
#include "io/dataset/pixel_stats.h"

namespace simclr {

struct ScaleSources {
  std::string place;           // for messages
  std::optional<int> channel;  // if it is one of several that have a range each
  std::optional<PixelRange> given;
  const PixelScale* trained = nullptr;
  std::function<const PixelScale*()> training_split;
};

struct ScaleFindings {
  int bits = 8;
  bool clips_outliers = false;
  bool is_unsuited = false;      // to the range that it would inherit
  bool has_other_units = false;  // and it is of another type too
  std::vector<std::string> warnings;
};

// `scale` comes with its type and its packing. Throws InputError.
ScaleFindings infer_scale(const PixelStats& stats, const TrainingData& training,
                          ScaleSources sources, PixelScale& scale);

}  // namespace simclr
