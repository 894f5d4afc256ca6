// A trained model from wherever a user keeps it, and its export under torchvision's names.
#pragma once

#include <filesystem>

#include "app/cli/console.h"
#include "app/loader/augmentation.h"
#include "app/loader/training_data.h"
#include "app/nn/weights.h"
#include "app/runtime/world.h"

namespace simclr {

struct TrainedModel {
  Architecture architecture;
  ViewFormat format;  // of size 0 where the file does not say
  Weights weights;    // without `has_head`, the head's are zeros
  bool has_head = true;
  bool head_is_classifier = false;  // as fine-tuning leaves it, and so no projection head
  TrainingData data;
};

// From a run folder, a checkpoint or a .safetensors file. Throws InputError.
TrainedModel load_model(const std::filesystem::path& path, Console& console);

// Collective. Rank 0 reads the file, and the others get all of it but the weights and the data.
TrainedModel load_model_on_root(const World& world, Console& console,
                                const std::filesystem::path& path);

void export_model(const std::filesystem::path& path, const TrainedModel& model, bool with_head);

}  // namespace simclr
