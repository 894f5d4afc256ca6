// A run's config.toml, with the values that it leaves out filled in.
#pragma once

#include <filesystem>
#include <optional>

#include "app/cli/option_set.h"

namespace simclr {

// Stands for a path that config.toml could not hold.
inline constexpr std::string_view kNotUtf8 = "(not UTF-8)";

// The Python package keeps a run's arrays in its folder, named by a hash of their contents. Returns
// the path of such a file within the run folder, and nothing for any other.
std::optional<std::string> kept_array(const std::filesystem::path& path);

struct RecordedOptions {
  // Throws InputError.
  static RecordedOptions read(const std::filesystem::path& path);

  // Fine-tuning records fewer options than `train` does.
  bool knows(std::string_view name) const;
  // Nothing if the run has no use for it, or it was not given.
  Option::Value value(std::string_view name) const;
  std::string text(std::string_view name) const { return to_text(value(name)); }
  // The same, but a kept array is without its run's folder.
  Option::Value comparable(std::string_view name) const;
  bool is_fine_tuning() const;

  // In the order of --help. Empty if the file could not be read.
  std::vector<std::pair<std::string, Option::Value>> values;
};

}  // namespace simclr
