#include "app/loader/training_data.h"

#include <fmt/format.h>

#include "app/cli/config_file.h"
#include "app/loader/data_options.h"
#include "io/dataset/spec_json.h"
#include "io/run/checkpoint.h"
#include "io/util/file_system.h"

namespace simclr {
namespace {

constexpr const char* kRecordKey = "dataset";
constexpr const char* kRangeKey = "pixel_range";

TrainingData legacy_data(const std::string& range, const std::string& where) {
  try {
    return {.legacy = true,
            .legacy_range = range.empty() ? std::nullopt : std::optional(parse_pixel_range(range))};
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
  const std::optional<TypedRange> pixels = spec.pixels.unpacked_range();
  if (pixels && !spec.shards.empty()) metadata[kRangeKey] = to_text(pixels->range);
}

std::string to_text(const PixelRange& range) { return fmt::format("{},{}", range.low, range.high); }

}  // namespace simclr
