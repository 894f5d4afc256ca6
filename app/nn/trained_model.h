// A trained model on the host, and its .safetensors form under PyTorch's names.
#pragma once

#include <filesystem>

#include "app/cli/console.h"
#include "app/loader/augmentation.h"
#include "app/loader/training_data.h"
#include "app/nn/architecture.h"

namespace simclr {

struct TrainedModel {
  Architecture architecture;
  ViewFormat format;  // of size 0 where the file does not say
  Weights weights;    // without `has_head`, the head's are zeros
  bool has_head = true;
  bool head_is_classifier = false;  // as fine-tuning leaves it, and so no projection head
  TrainingData data;
  bool was_rgb = false;  // its stem has been adapted to other channels
};

// Throws InputError.
TrainedModel import_model(const std::filesystem::path& path, Console& console);

void export_model(const std::filesystem::path& path, const TrainedModel& model, bool with_head);

}  // namespace simclr
