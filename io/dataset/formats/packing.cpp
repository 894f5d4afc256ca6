#include "io/dataset/formats/packing.h"

#include "io/dataset/formats/array_images.h"
#include "io/dataset/spec_json.h"
#include "io/util/file_system.h"
#include "io/util/refuse.h"

namespace simclr {
namespace {

Packing packing_of(const PixelSpec& source) {
  Packing packing{.packed = true, .source_channels = source.source_channels, .rgb = source.rgb};
  for (const Band& band : source.bands)
    packing.bands.push_back({band.source_channel, band.unpacked_range()});
  return packing;
}

Packing read_one(const ShardSpec& shard, int channels) try {
  const std::shared_ptr<const Container> file = open_container(shard.path);
  Packing packing{.packed = true};
  if (const std::string bands = file->text_attribute(kPackedBandsAttribute); !bands.empty()) {
    packing = packing_of(bands_from_record(bands));
    if (std::ssize(packing.bands) != channels) {
      throw InputError(fmt::format("it describes {} channels, where the data has {}",
                                   packing.bands.size(), channels));
    }
  } else if (const std::string range = file->text_attribute(kPackedFromAttribute); !range.empty()) {
    packing.from = range_from_record(range);
  }
  const auto* resize =
      std::ranges::find(kResizeNames, file->text_attribute(kPackedResizeAttribute));
  if (resize != kResizeNames.end())
    packing.resize = static_cast<Resize>(resize - kResizeNames.begin());
  return packing;
} catch (const FileAccessError&) {
  throw;
} catch (const InputError& error) {
  refuse(shard.path, "{}. Pack the data again.", error.what());
}

}  // namespace

Packing read_packing(DatasetSpec& spec, int channels) {
  Packing all;
  bool ranges_differ = false;
  for (const ShardSpec& shard : spec.shards) {
    if (shard.storage != Storage::kPixelRows) break;
    const Packing own = read_one(shard, channels);
    if (!all.packed) all = own;
    const auto settle = [&](std::optional<TypedRange>& common,
                            const std::optional<TypedRange>& other) {
      if (common == other) return;
      if (common && other && common->range != other->range && !std::exchange(ranges_differ, true)) {
        spec.warnings.push_back(
            fmt::format("{} and {} were packed with different pixel ranges. If they are in the "
                        "same units, pack them with one --pixel-range.",
                        spec.shards[0].path, shard.path));
      }
      common.reset();
    };
    if (all.bands.empty()) settle(all.from, own.from);
    for (int channel = 0; channel < channels; ++channel) {
      if (own.source_channel(channel) != all.source_channel(channel)) {
        refuse(shard.path, "was packed from other channels than {}. Pack them with one --channels.",
               spec.shards[0].path);
      }
      if (!all.bands.empty()) settle(all.bands[channel].from, own.range_of(channel));
    }
  }
  return all;
}

}  // namespace simclr
