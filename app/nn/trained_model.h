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
  bool head_is_classifier = false;  // as eval leaves it, and so no projection head
  TrainingData data;
  bool was_rgb = false;  // its stem has been adapted to other channels
  // Of a classifier, one per output. Empty if its file has none, and then the classes are numbers.
  std::vector<std::string> class_names;
};

// Gives a classifier the names that its record of the training data has, if any.
void take_recorded_class_names(TrainedModel& model);

// Whether a folder is laid out as those on the Hugging Face Hub are.
bool is_model_folder(const std::filesystem::path& path);

// From such a folder or a file. A ViT's `heads` are 0 where neither says. Throws InputError.
TrainedModel import_model(const std::filesystem::path& path, Console& console);

// Applies the options of VitConfig::declare_unseen, whose values are in `given`, and guesses the
// number of heads if it is still not known. Throws InputError.
void settle_unseen(TrainedModel& model, const OptionSet& options, const VitConfig& given,
                   Console& console);

// For a size that nobody chose, and that is far under the one that a trained ViT is made for.
void warn_of_small_views(Console& console, const Architecture& trained, int view_size);

// The Python expression for the timm model that a ViT's export belongs in. A wrong one, with
// another number of heads, would load it without an error.
std::string timm_constructor(const Architecture& architecture);

// What an export says of the network and of its preprocessing.
std::map<std::string, std::string> metadata_of(const TrainedModel& model, bool with_head);

// The head is the projector, without a predictor or prototypes.
void export_model(const std::filesystem::path& path, const TrainedModel& model, bool with_head);

}  // namespace simclr
