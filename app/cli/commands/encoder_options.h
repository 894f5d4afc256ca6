// The options that say which encoder a command uses, what it is shown, and how it runs.
#pragma once

#include "app/cli/commands/command.h"
#include "app/runtime/device_options.h"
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

// How `embed` and `predict` run a whole data set through the encoder.
struct InferenceOptions {
  void declare(OptionSet& options);

  DeviceOptions hardware;
  int pass_images = 0;  // for load_encoder()
  StallTimeout stall;
};

// Collective. Takes from the data what the views still lack, and says what the encoder is.
void settle_views(const World& world, Console& console, const Dataset& data, TrainedModel& model);

}  // namespace simclr
