// This folder makes every guess about a data set, and docs/data.md lists them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "io/dataset/dataset.h"
#include "io/dataset/stored_images.h"
#include "io/util/file_kind.h"

namespace simclr {

enum class ChannelAxis : uint8_t { kAuto, kFirst, kLast };

// What an encoder knows of the data that it was trained on. Only rank 0 needs it.
struct TrainingData {
  std::optional<DatasetSpec> spec;
  int channels = 3;  // that the encoder takes
  // It is from before descriptions were saved, so its range was judged by the rules of that time.
  bool legacy = false;
  std::optional<PixelRange> legacy_range;  // unless it was given this one
  // These are the very images that it was trained on, and the run goes on.
  bool resumed = false;
  // A run that began before descriptions were saved reads files as it began to, without today's
  // doubts.
  bool legacy_rules = false;
};

struct OpenOptions {
  std::string labels;                    // FILE[:PART], an array of the data's own file, or "none"
  std::vector<PixelRange> pixel_ranges;  // none, one for all channels, or one for each
  std::optional<std::vector<int>> channels;  // empty for all
  ChannelAxis channel_axis = ChannelAxis::kAuto;
  std::string axes;                   // see formats/axes.h
  std::optional<ImageKinds> formats;  // the only ones to take from a folder or a tar shard
  std::string image_root;             // this and the next two are for a table as the data set
  std::string path_template;
  std::string label_column;
  TrainingData training;
  int64_t decode_limit = int64_t{4} << 30;  // see OpenContext
  ReadPolicy policy;
};

// `text` is PATH[:PART]. Both throw InputError.
DatasetSpec infer_shards_and_labels(const std::string& text, const OpenOptions& options);

// `spec` has the shards of these images, and gets the pixels and their warnings. `training_split`
// gives the pixels of the data set's training split, if these images are another.
void infer_pixels(const StoredImages& images, const OpenOptions& options,
                  const std::function<std::optional<PixelSpec>()>& training_split,
                  DatasetSpec& spec);
// Adds its files to `inputs`.
std::optional<PixelSpec> pixels_of_training_split(const std::string& text, OpenOptions options,
                                                  std::vector<std::string>& inputs);

}  // namespace simclr
