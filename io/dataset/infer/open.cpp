#include "io/dataset/infer/open.h"

#include "io/dataset/conversion.h"
#include "io/dataset/formats/shards.h"
#include "io/dataset/spec_json.h"

namespace simclr {
namespace {

constexpr size_t kMostWarnings = 8;

void append(std::vector<std::string>& lines, const std::vector<std::string>& more) {
  lines.insert(lines.end(), more.begin(), more.end());
}

}  // namespace

// The pixels are judged last, so that data which each node must decode is decoded only once.
Dataset open_dataset(const std::string& source, const OpenOptions& options, const Peers& peers) {
  DatasetSpec spec = from_message(
      peers.once_per_job([&] { return to_message(infer_shards_and_labels(source, options)); }));
  OpenContext context{peers, options.decode_limit, std::move(spec.notes), std::move(spec.warnings)};
  StoredImagesPointer stored = open_shards(spec.shards, context);
  const DatasetSpec sampled = from_message(peers.once_per_job([&] {
    DatasetSpec own{.origin = source, .shards = spec.shards};
    infer_pixels(
        *stored, options, [&] { return pixels_of_training_split(source, options, own.inputs); },
        own);
    own.shards.clear();
    return to_message(own);
  }));
  spec.pixels = sampled.pixels;
  spec.notes = std::move(context.notes);
  spec.warnings = std::move(context.warnings);
  append(spec.inputs, context.inputs);
  append(spec.inputs, sampled.inputs);
  if (spec.warnings.size() > kMostWarnings) {
    const size_t more = spec.warnings.size() - kMostWarnings;
    spec.warnings.resize(kMostWarnings);
    spec.warnings.push_back(fmt::format("There are {} more warnings like these.", more));
  }
  append(spec.warnings, sampled.warnings);
  std::shared_ptr<const ImageSource> images = convert_images(std::move(stored), spec.pixels);
  return {std::move(images), std::move(spec), options.policy};
}

}  // namespace simclr
