#include "app/compare/recorded_options.h"

#include <fmt/format.h>

#include <algorithm>

#include "app/cli/config_file.h"
#include "app/train/train_options.h"
#include "io/util/bytes.h"
#include "io/util/refuse.h"

namespace simclr {
namespace {

std::string_view fine_tuning_name() { return objective_entry(fine_tuning_objective()).name; }

bool is_used(const TrainConfig& config, std::string_view option) {
  if (config.ignores(option)) return false;
  if (config.architecture.is_vit()) return !is_among(option, {"stem", "zero-init-residual"});
  return std::ranges::count(VitConfig::kOptions, option) == 0;
}

}  // namespace

std::optional<std::string> kept_array(const std::filesystem::path& path) {
  constexpr size_t kHashDigits = 24;
  const std::string stem = path.stem();
  const size_t hash = stem.find('-') + 1;
  const bool is_kept = path.parent_path().filename() == "arrays" &&
                       is_among(stem.substr(0, hash), {"images-", "labels-"}) &&
                       stem.size() == hash + kHashDigits &&
                       stem.find_first_not_of("0123456789abcdef", hash) == std::string::npos;
  if (!is_kept) return std::nullopt;
  return "arrays" / path.filename();
}

RecordedOptions RecordedOptions::read(const std::filesystem::path& path) {
  const std::string text = File(path).text();
  TrainOptions train;
  TrainConfig& config = train.config;
  OptionSet options;
  if (config_value(path, "objective") == fine_tuning_name()) {
    config.declare(options, true);
  } else {
    train.declare(options, [&] { options.path("out", train.out, "", "").is_recorded = false; });
  }
  read_config(options, text, path);
  // Or the defaults would pass for the run's values.
  for (const char* name : {"arch", "image-size", "mean", "lr", "epochs", "seed"}) {
    if (!options.given(name)) refuse(path.string(), "it lacks {}, which every run records", name);
  }
  config.architecture.channels = std::max<int>(std::ssize(config.format.mean.values()), 1);
  config.resolve(options, {});

  RecordedOptions recorded;
  for (const std::string& group : options.groups()) {
    for (const Option& option : options.all()) {
      if (option.group != group || !option.is_recorded) continue;
      if (option.name == "input-channels") continue;  // no command has this option
      Option::Value value = is_used(config, option.name) ? option.value() : Option::Value();
      if (text.find(fmt::format("\n# {} is not UTF-8", option.name)) != std::string::npos)
        value = std::string(kNotUtf8);

      recorded.values.emplace_back(option.name, std::move(value));
    }
  }
  return recorded;
}

bool RecordedOptions::knows(std::string_view name) const {
  return std::ranges::any_of(values, [&](const auto& each) { return each.first == name; });
}

Option::Value RecordedOptions::value(std::string_view name) const {
  for (const auto& [own, value] : values) {
    if (own == name) return value;
  }
  return {};
}

Option::Value RecordedOptions::comparable(std::string_view name) const {
  if (std::optional<std::string> kept = kept_array(text(name))) return std::move(*kept);
  return value(name);
}

bool RecordedOptions::is_fine_tuning() const { return text("objective") == fine_tuning_name(); }

}  // namespace simclr
