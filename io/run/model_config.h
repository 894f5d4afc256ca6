// What the JSON files of a model's folder on the Hugging Face Hub say of it, as transformers or
// timm wrote them. A value that they leave out is empty or 0.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace simclr {

inline constexpr const char* kFolderWeights = "model.safetensors";

struct ModelConfig {
  // Of transformers.
  std::string model_type;
  std::string activation;
  int width = 0;
  int depth = 0;
  int heads = 0;
  double epsilon = 0;
  // Of timm.
  bool is_timms = false;
  std::string architecture;
  std::string pool;
  std::vector<std::string> arguments;  // the names of those that the model was made with
  std::optional<bool> no_embed_class;
  // Of either. The last two are for pixels in 0..1.
  bool is_square = true;
  std::vector<double> mean;
  std::vector<double> stddev;
};

// Nothing if the folder has no config.json. Throws InputError.
std::optional<ModelConfig> read_model_config(const std::filesystem::path& folder);

}  // namespace simclr
