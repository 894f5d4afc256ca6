#include "io/run/model_config.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "io/util/file_system.h"
#include "io/util/input_error.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

// A classifier's config lists all its classes.
constexpr size_t kLargestConfig = 1 << 26;

template <class T>
void take(const json& table, const char* key, T& field) {
  if (table.contains(key) && !table.at(key).is_null()) table.at(key).get_to(field);
}

// One number stands for all channels.
void take_list(const json& table, const char* key, std::vector<double>& field) {
  if (table.contains(key) && table.at(key).is_number()) {
    field = {table.at(key).get<double>()};
  } else {
    take(table, key, field);
  }
}

// A size is one number, or a list that ends in the height and the width.
void check_square(const json& table, const char* key, ModelConfig& config) {
  if (!table.contains(key)) return;
  const json& size = table.at(key);
  if (size.is_array() && size.size() > 1 && size.back() != size[size.size() - 2])
    config.is_square = false;
}

template <class Use>
bool read_table(const fs::path& path, const Use& use) {
  if (!is_file(path)) return false;
  try {
    const json table = json::parse(read_text(path, kLargestConfig));
    if (!table.is_object()) throw InputError(path.string() + " is not a JSON object");
    use(table);
  } catch (const json::exception& error) {
    throw InputError(fmt::format("cannot read {}: {}", path.string(), error.what()));
  }
  return true;
}

// A processor multiplies 8-bit levels by a factor, and then normalises them. Either step can be
// off.
void take_processor(const json& table, ModelConfig& config) {
  bool normalizes = true;
  bool rescales = true;
  double factor = 1.0 / 255;
  take(table, "do_normalize", normalizes);
  take(table, "do_rescale", rescales);
  take(table, "rescale_factor", factor);
  take_list(table, "image_mean", config.mean);
  take_list(table, "image_std", config.stddev);
  if (!normalizes) {
    config.mean = {0};
    config.stddev = {1};
  }
  const double full_scale = rescales ? 255 * factor : 255;
  if (std::abs(full_scale - 1) < 1e-6) return;
  for (std::vector<double>* values : {&config.mean, &config.stddev}) {
    for (double& value : *values) value /= full_scale;
  }
}

}  // namespace

std::optional<ModelConfig> read_model_config(const fs::path& folder) {
  ModelConfig config;
  const bool exists = read_table(folder / "config.json", [&](const json& table) {
    take(table, "model_type", config.model_type);
    take(table, "hidden_act", config.activation);
    take(table, "hidden_size", config.width);
    take(table, "num_hidden_layers", config.depth);
    take(table, "num_attention_heads", config.heads);
    take(table, "layer_norm_eps", config.epsilon);
    check_square(table, "image_size", config);
    config.is_timms = table.contains("pretrained_cfg");
    if (!config.is_timms) return;
    take(table, "architecture", config.architecture);
    take(table, "global_pool", config.pool);
    take_list(table.at("pretrained_cfg"), "mean", config.mean);
    take_list(table.at("pretrained_cfg"), "std", config.stddev);
    check_square(table.at("pretrained_cfg"), "input_size", config);
    if (!table.contains("model_args")) return;
    const json& arguments = table.at("model_args");
    for (const auto& argument : arguments.items()) config.arguments.push_back(argument.key());
    check_square(arguments, "img_size", config);
    take(arguments, "num_heads", config.heads);
    take(arguments, "global_pool", config.pool);
    if (arguments.contains("no_embed_class"))
      config.no_embed_class = arguments.at("no_embed_class").get<bool>();
  });
  if (!exists) return std::nullopt;
  if (config.model_type == "vit") config.mean = config.stddev = {0.5};  // its processor's default
  read_table(folder / "preprocessor_config.json",
             [&](const json& table) { take_processor(table, config); });
  return config;
}

}  // namespace simclr
