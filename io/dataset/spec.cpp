#include "io/dataset/spec.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "io/util/text.h"

namespace simclr {
namespace {

std::string place(const std::string& file, const std::string& part) {
  return part.empty() ? file : fmt::format("{}:{}", file, part);
}

std::string describe_images(const ShardSpec& shard, const PixelSpec& pixels) {
  constexpr std::string_view kContents[] = {"grey", "grey and an ignored channel", "RGB",
                                            "RGB and an ignored channel"};
  const std::string array = place(shard.path, shard.array);
  const std::string axes =
      fmt::format("read as {}, {}", shard.axes,
                  pixels.bands.empty() ? std::string(kContents[pixels.channels - 1])
                                       : counted(pixels.channels, "channel"));
  std::string items;  // a record has none
  if (shard.items && !(*shard.items)[0].empty()) {
    items = fmt::format(", from {} to {}", (*shard.items)[0], (*shard.items)[shard.count - 1]);
  }
  const std::string codecs = shard.codecs.empty() ? "image" : shard.codecs;
  switch (shard.storage) {
    case Storage::kPixelRows:
      return fmt::format("{}, {}, {} (PATH:ARRAY and --axes override this)", array, shard.stored,
                         axes);
    case Storage::kEncodedRows:
      return fmt::format("{}, one JPEG or PNG per row (PATH:ARRAY overrides this)", array);
    case Storage::kRaggedRows:
      return fmt::format("{}, in the shapes of {}, {} (PATH:ARRAY and --axes override this)", array,
                         shard.shapes, axes);
    case Storage::kImageArrays:
      return fmt::format("{}, one per array{}, {} (PATH:GROUP and --axes override this)",
                         shard.path, items, axes);
    case Storage::kArrayFiles:
      return fmt::format("one per file{}, {} (--axes overrides this)", items, axes);
    case Storage::kImageFiles:
      if (!shard.table.empty()) {
        return fmt::format(
            "{} files listed in {}{} (--image-root and --path-template override this)", codecs,
            shard.table, items);
      }
      return fmt::format("{} files{} (PATH:FOLDER and --formats override this)", codecs, items);
    case Storage::kTarMembers:
      return fmt::format("{} members of {}{} (PATH:FIELD overrides this)", codecs, shard.path,
                         items);
    default:
      return fmt::format("{}, records of {} (PATH:stl10, :cifar10 or :cifar100 overrides this)",
                         shard.path, shard.format);
  }
}

std::string describe_range(const PixelScale& scale) {
  if (scale.range.per_image) return "from each image's minimum to its maximum";
  std::string text = fmt::format("from {:g} to {:g}", scale.range.low, scale.range.high);
  if (!scale.packed_from) return text;
  if (scale.packed_from->range.per_image) return text + " (each image was stretched in packing)";
  const auto [type, range] = *scale.unpacked_range();
  return fmt::format("{} ({} from {:g} to {:g} before packing)", text, type.name(), range.low,
                     range.high);
}

void describe_pixels(const PixelSpec& pixels, std::vector<std::string>& lines) {
  constexpr std::string_view kOrigins[] = {"as given",
                                           "as the format defines it",
                                           "judged from a sample",
                                           "judged from the training split",
                                           "as for the training data",
                                           "as the run began"};
  std::vector<int> channels;
  bool differ = false;
  for (const Band& band : pixels.bands) {
    channels.push_back(band.channel);
    differ |= describe_range(band) != describe_range(pixels.bands[0]);
  }
  if (!channels.empty()) {
    lines.push_back(fmt::format(
        "Channels: {} of the {} stored{}{} (--channels overrides this).", fmt::join(channels, ","),
        pixels.channels,
        pixels.channels == pixels.source_channels && channels == pixels.source_numbers()
            ? ""
            : fmt::format(", which were {} of {} before packing",
                          fmt::join(pixels.source_numbers(), ","), pixels.source_channels),
        pixels.rgb ? ", as RGB" : ""));
  }
  lines.push_back(
      fmt::format("Pixels: {} {}, {}, kept at {} bits{}.", pixels.type.name(),
                  differ ? "with a range for each channel" : describe_range(pixels),
                  kOrigins[static_cast<int>(pixels.origin)], pixels.format.bits,
                  pixels.origin == RangeOrigin::kGiven ? "" : " (--pixel-range overrides this)"));
  for (const Band& band : pixels.bands) {
    if (differ)
      lines.push_back(fmt::format("  channel {}: {}", band.channel, describe_range(band)));
  }
}

}  // namespace

std::optional<TypedRange> PixelScale::unpacked_range() const {
  if (!packed) return TypedRange{type, range};
  if (!packed_from || packed_from->range.per_image) return packed_from;
  const PixelRange& whole = packed_from->range;
  const double white = type == kUint8 ? 255 : 65535;
  return TypedRange{packed_from->type,
                    {std::lerp(whole.low, whole.high, range.low / white),
                     std::lerp(whole.low, whole.high, range.high / white)}};
}

bool PixelSpec::fits_first_format() const {
  return bands.empty() && !range.per_image && !(packed_from && packed_from->range.per_image);
}

std::vector<int> PixelSpec::source_numbers() const {
  std::vector<int> numbers;
  numbers.reserve(bands.size());
  for (const Band& band : bands) numbers.push_back(band.source_channel);
  return numbers;
}

std::vector<std::string> describe(const DatasetSpec& spec) {
  if (spec.shards.empty()) return {};
  std::vector<std::string> lines;
  const ShardSpec& first = spec.shards.front();
  if (first.path != spec.shards.back().path) {
    lines.push_back(fmt::format("Files: {}, from {} to {} (a quoted pattern chooses others).",
                                spec.shards.size(), first.path, spec.shards.back().path));
  }
  lines.push_back(fmt::format("Images: {}.", describe_images(first, spec.pixels)));
  describe_pixels(spec.pixels, lines);
  const auto labelled = std::find_if(spec.shards.begin(), spec.shards.end(), [](const auto& shard) {
    return !shard.label_file.empty() || !shard.label_part.empty();
  });
  std::string labels = "none";
  if (labelled != spec.shards.end()) {
    labels = place(labelled->label_file.empty() ? labelled->path : labelled->label_file,
                   labelled->label_part);
  } else if (!spec.labels.class_names.empty()) {
    labels = first.storage == Storage::kRecords ? "in the records"
             : first.storage == Storage::kImageFiles || first.format == "array folder"
                 ? "the class folders"
                 : "from each image's group or file";
  }
  lines.push_back(fmt::format("Labels: {} ({} overrides this).", labels,
                              first.table.empty() ? "--labels" : "--label-column"));
  lines.insert(lines.end(), spec.notes.begin(), spec.notes.end());
  return lines;
}

}  // namespace simclr
