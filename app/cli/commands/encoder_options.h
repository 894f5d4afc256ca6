// The options that say which encoder `eval` and `embed` use, and what it is shown.
#pragma once

#include "app/cli/option_set.h"
#include "app/train/load_model.h"

namespace simclr {

struct EncoderOptions {
  void declare_from(OptionSet& options);
  void declare_views(OptionSet& options);

  // Collective; only rank 0 reads the file. The views' size is 0 if neither file nor options say.
  TrainedModel load(const World& world, Console& console, const OptionSet& options) const;

  std::string from;
  ViewFormat format;
  VitConfig vit;  // only what weights do not show
};

// For load_encoder().
void declare_pass_images(OptionSet& options, int& images);

// Collective. Takes from the data what the views still lack, and says what the encoder is.
void settle_views(const World& world, Console& console, const Dataset& data, TrainedModel& model);

}  // namespace simclr
