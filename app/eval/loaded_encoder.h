#pragma once

#include "app/eval/context.h"
#include "app/eval/folded_encoder.h"
#include "app/train/load_model.h"

namespace simclr {

// A model's folded encoder on the device, with its weights in place.
class LoadedEncoder {
 public:
  // Collective. A pass has `pass_images`, or the usual number for 0, and no more than `images`.
  // Refuses a pass that does not fit.
  LoadedEncoder(const EvalContext& context, const TrainedModel& model, int64_t images,
                int pass_images = 0);

  const FoldedEncoder& get() const { return encoder_; }

 private:
  ModelLayout layout_;
  Memory memory_;
  FoldedEncoder encoder_;
};

}  // namespace simclr
