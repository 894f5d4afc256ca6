// The options that say which encoder `eval` and `embed` use, and what it is shown.
#pragma once

#include "app/cli/option_set.h"
#include "app/train/load_model.h"
#include "io/image/image.h"

namespace simclr {

struct EncoderOptions {
  void declare_from(OptionSet& options);
  void declare_views(OptionSet& options);

  // Collective; only rank 0 reads the file. The views' size is 0 if neither file nor options say.
  TrainedModel load(const World& world, Console& console, const OptionSet& options) const;

  std::string from;
  ViewFormat format;
};

// Gives the views the data's size if they have none, and says what the encoder is.
void settle_views(TrainedModel& model, const ImageFormat& data, Console& console);

}  // namespace simclr
