// A trained model from wherever a user keeps it.
#pragma once

#include "app/nn/trained_model.h"

namespace simclr {

// From a run folder, a checkpoint or a .safetensors file. Throws InputError.
TrainedModel load_model(const std::filesystem::path& path, Console& console);

// Collective. Rank 0 reads the file, and the others get all of it but the weights and the data.
TrainedModel load_model_on_root(const World& world, Console& console,
                                const std::filesystem::path& path);

}  // namespace simclr
