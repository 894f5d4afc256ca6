#pragma once

#include <span>

#include "io/dataset/open_context.h"
#include "io/dataset/spec.h"
#include "io/dataset/stored_images.h"

namespace simclr {

// With the labels that were found for it, as they are stored.
struct Shard {
  ShardSpec spec;
  StoredLabels labels;
};

// Of each image, as far as it is known, so that a table can tell train/1.jpg from test/1.jpg.
NameList image_paths(std::span<const Shard> shards);

// If those from `first` on are one array each, they become one shard, which keeps no file open.
void join_single_images(std::vector<Shard>& shards, size_t first);

// One after the other, each with the reader of its storage. All peers must call it.
StoredImagesPointer open_shards(std::span<const ShardSpec> shards, OpenContext& context);

}  // namespace simclr
