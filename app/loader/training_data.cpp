#include "app/loader/training_data.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/cli/config_file.h"
#include "app/loader/pixel_options.h"
#include "app/runtime/world.h"
#include "io/dataset/spec_json.h"
#include "io/run/checkpoint.h"
#include "io/util/file_system.h"
#include "io/util/text.h"

namespace simclr {
namespace {

constexpr const char* kRecordKey = "dataset";
constexpr const char* kRangeKey = "pixel_range";

TrainingData legacy_data(const std::string& range, const std::string& where) {
  try {
    return {
        .legacy = true,
        .legacy_range = range.empty() ? std::nullopt : std::optional(parse_pixel_ranges(range)[0])};
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: the pixel range must be {}", where, error.what()));
  }
}

}  // namespace

TrainingData trained_on(const Dataset& dataset) {
  const DatasetSpec& spec = dataset.spec();
  return {.spec = DatasetSpec{.shards = spec.shards,
                              .pixels = spec.pixels,
                              .labels = {{}, spec.labels.class_names, spec.labels.class_numbers}},
          .channels = dataset.format().channels,
          .legacy_rules = spec.legacy_rules};
}

TrainingData trained_on(const std::string& record, const std::filesystem::path& checkpoint) {
  if (record.empty()) {
    const RunFolder run(std::filesystem::absolute(checkpoint).parent_path().parent_path());
    const bool has_config =
        is_same_file(run.checkpoint_folder() / checkpoint.filename(), checkpoint) &&
        is_file(run.config());
    return legacy_data(has_config ? config_value(run.config(), "pixel-range") : "", run.config());
  }
  try {
    return {from_record(record)};
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", checkpoint.string(), error.what()));
  }
}

TrainingData resumed_data(const RunFolder& folder) {
  for (const std::filesystem::path& path : folder.checkpoints()) {
    std::string record;
    try {
      record = CheckpointReader(path).header().dataset;
    } catch (const InputError&) {
      continue;  // loading the run reports it
    }
    TrainingData data = trained_on(record, path);
    data.legacy |= data.spec && data.spec->legacy_rules;
    data.resumed = true;
    data.legacy_rules = data.legacy;
    return data;
  }
  return {};
}

TrainingData read_training_data(const std::map<std::string, std::string>& metadata) {
  if (metadata.contains(kRecordKey)) return {from_record(metadata.at(kRecordKey))};
  return legacy_data(metadata.contains(kRangeKey) ? metadata.at(kRangeKey) : "", "its metadata");
}

void write_training_data(const TrainingData& data, std::map<std::string, std::string>& metadata) {
  if (data.legacy_range) metadata[kRangeKey] = to_text(*data.legacy_range);
  if (data.legacy) return;
  // Weights from elsewhere get an empty record, which tells them from an older release's.
  const DatasetSpec& spec = data.spec.value_or(DatasetSpec());
  metadata[kRecordKey] = to_record(spec);
  if (spec.shards.empty()) return;
  const PixelSpec& pixels = spec.pixels;
  if (!pixels.bands.empty())
    metadata["channels"] = fmt::format("{}", fmt::join(pixels.source_numbers(), ","));
  std::vector<PixelRange> ranges;
  for (int c = 0; c < pixels.format.channels; ++c) {
    const std::optional<TypedRange> source = pixels.scale(c).unpacked_range();
    if (!source) return;
    ranges.push_back(source->range);
  }
  if (ranges[0].per_image) {
    metadata["pixel_scaling"] = kPerImageName;
  } else if (std::ranges::count(ranges, ranges[0]) == std::ssize(ranges)) {
    metadata[kRangeKey] = to_text(ranges[0]);
  } else {
    metadata["pixel_ranges"] = to_text(ranges);
  }
}

void check_channels(const Dataset& dataset, std::string_view option, int wanted) {
  const PixelSpec& pixels = dataset.spec().pixels;
  if (pixels.format.channels == wanted) return;
  throw AgreedInputError(fmt::format(
      "the encoder takes {}, but {} gives {}{}. {}", counted(wanted, "channel"), option,
      pixels.format.channels,
      pixels.format.channels == pixels.channels
          ? ""
          : fmt::format(" from the {} stored", pixels.channels),
      wanted == 3 ? "Choose three with --channels, or adapt the encoder with trainer train --init"
                  : "Choose as many with --channels, in the order of training, or give --axes if "
                    "an array is misread"));
}

std::string to_text(const PixelRange& range) { return to_text(std::span(&range, 1)); }

}  // namespace simclr
