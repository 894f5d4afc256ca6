// A run's config.toml, with the values that it leaves out filled in.
#pragma once

#include <filesystem>

#include "app/cli/option_set.h"

namespace simclr {

// Stands for a path that config.toml could not hold.
inline constexpr std::string_view kNotUtf8 = "(not UTF-8)";

struct RecordedOptions {
  // Throws InputError.
  static RecordedOptions read(const std::filesystem::path& path);

  // Fine-tuning records fewer options than `train` does.
  bool knows(std::string_view name) const;
  // Nothing if the run has no use for it, or it was not given.
  Option::Value value(std::string_view name) const;
  std::string text(std::string_view name) const { return to_text(value(name)); }
  bool is_fine_tuning() const;

  // In the order of --help. Empty if the file could not be read.
  std::vector<std::pair<std::string, Option::Value>> values;
};

}  // namespace simclr
