// What a checkpoint or an export says of the data that it was trained on.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "io/dataset/infer/infer.h"
#include "io/run/run_folder.h"

namespace simclr {

// For the images that go with these, such as the validation images.
TrainingData trained_on(const Dataset& dataset);

// From the record in a checkpoint. Without one, the config.toml of its run may have the range.
TrainingData trained_on(const std::string& record, const std::filesystem::path& checkpoint);

// For a job that goes on with this run. Empty if the folder has no checkpoint that opens.
TrainingData resumed_data(const RunFolder& folder);

// In the metadata of our own exports.
TrainingData read_training_data(const std::map<std::string, std::string>& metadata);
void write_training_data(const TrainingData& data, std::map<std::string, std::string>& metadata);

// Throws AgreedInputError unless the data, which `option` names, suits an encoder's input.
void check_channels(const Dataset& dataset, std::string_view option, int wanted);

// As --pixel-range takes it.
std::string to_text(const PixelRange& range);

}  // namespace simclr
