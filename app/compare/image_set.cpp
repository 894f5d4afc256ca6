#include "app/compare/image_set.h"

#include <fmt/format.h>

#include <algorithm>

#include "app/train/train_options.h"
#include "io/util/file_system.h"

namespace simclr {
namespace {

// They say where the images are. Each encoder brings its own channels and pixel range.
constexpr std::array<const char*, 6> kLayoutOptions = {
    "channel-axis", "axes", "formats", "image-root", "path-template", "label-column"};

// A run that was copied or moved has taken its arrays along.
std::string present_path(const RecordedRun& run, std::string_view option) {
  std::string recorded = run.options.text(option);
  const std::optional<std::string> kept = kept_array(recorded);
  if (!kept || !is_file(run.folder.path() / *kept)) return recorded;
  std::string own = run.folder.path() / *kept;
  return is_same_file(own, recorded) ? recorded : own;
}

}  // namespace

Dataset ImageSet::open(const World& world, const OptionSet& options, TrainingData training) const {
  if (spec.empty()) return generated_dataset(generated_count, generated_size);
  DataOptions settled;
  OptionSet own;
  settled.declare(own);
  for (const auto& [name, value] : reading) own.set(name, value, Source::kConfig, name);
  for (const Option& option : options.all()) {
    if (own.find(option.name) != nullptr && options.given(option.name))
      own.set(option.name, to_text(option.value()), Source::kCommandLine, option.name);
  }
  Console silent(false, false);  // the caller reports the data set's warnings
  return settled.open(world, silent, spec, std::move(training));
}

std::vector<ImageSet> recorded_image_sets(std::span<const RecordedRun> runs) {
  std::vector<ImageSet> sets;
  for (const RecordedRun& run : runs) {
    const RecordedOptions& options = run.options;
    if (options.values.empty() || options.is_fine_tuning()) continue;
    for (const std::string_view prefix : {"", "val-"}) {
      ImageSet set{present_path(run, fmt::format("{}data", prefix)),
                   fmt::format("the --{}data of {}", prefix, run.name)};
      if (set.spec == kNotUtf8 || (set.spec.empty() && !prefix.empty())) continue;
      if (set.spec.empty()) {
        set.origin = "the generated images of " + run.name;
        set.generated_count = kDemoImages;
        set.generated_size = static_cast<int>(std::get<int64_t>(options.value("image-size")));
      }
      const auto keep = [&](const char* name, const std::string& value) {
        if (!value.empty()) set.reading.emplace_back(name, value);
      };
      keep("labels", present_path(run, fmt::format("{}labels", prefix)));
      for (const char* name : kLayoutOptions) keep(name, options.text(name));
      const auto is_same = [&](const ImageSet& other) {
        return other.spec == set.spec && other.reading == set.reading;
      };
      if (std::ranges::none_of(sets, is_same)) sets.push_back(std::move(set));
    }
  }
  return sets;
}

}  // namespace simclr
