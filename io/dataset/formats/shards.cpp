#include "io/dataset/formats/shards.h"

#include "io/dataset/formats/array_images.h"
#include "io/dataset/formats/image_files.h"
#include "io/dataset/formats/records.h"
#include "io/dataset/formats/tar_images.h"
#include "io/util/file_system.h"
#include "io/util/text.h"

namespace simclr {
namespace {

StoredImagesPointer open_shard(const ShardSpec& shard, size_t position, OpenContext& context) {
  switch (shard.storage) {
    case Storage::kImageArrays:
    case Storage::kArrayFiles:
      return open_array_images(shard);
    case Storage::kImageFiles:
      return open_image_files(shard);
    case Storage::kTarMembers:
      return open_tar_images(shard, position);
    case Storage::kRecords:
      return open_records(shard);
    default:
      return open_row_images(shard, context);
  }
}

}  // namespace

NameList image_paths(std::span<const Shard> shards) {
  NameList paths;
  for (const auto& [shard, labels] : shards) {
    std::vector<std::string> names;
    if (!shard.names.empty()) {
      const std::shared_ptr<const Container> container = open_container(shard.path);
      for (const ArrayInfo& array : container->list()) {
        if (array.name == shard.names) names = container->read_strings(array);
      }
    }
    const std::string folder = shard.storage == Storage::kImageArrays  ? ""
                               : shard.storage == Storage::kTarMembers ? shard.path + "/"
                                                                       : shard.path;
    for (int64_t i = 0; i < shard.count; ++i) {
      paths.push_back(shard.items     ? folder + std::string((*shard.items)[i])
                      : names.empty() ? ""
                                      : names[shard.first + i]);
    }
  }
  return paths;
}

void join_single_images(std::vector<Shard>& shards, size_t first) {
  const ShardSpec model = shards[first].spec;
  const auto items = std::make_shared<NameList>();
  std::vector<std::string> labels;
  const std::string folder =
      model.path.substr(0, model.path.size() - last_component(model.path).size());
  for (const auto& [shard, own] : std::span(shards).subspan(first)) {
    if (shard.storage != Storage::kImageArrays || shard.count > 1 || shard.axes != model.axes ||
        (*shard.items)[0] != (*model.items)[0] || !shard.path.starts_with(folder)) {
      return;
    }
    items->push_back(shard.path.substr(folder.size()));
    labels.push_back(own.values.empty() || own.values[0] == StoredLabels::kMissing ? ""
                     : own.names.empty() ? std::to_string(own.values[0])
                                         : own.names.at(own.values[0]));
  }
  shards.resize(first);
  shards.push_back({{.storage = Storage::kArrayFiles,
                     .format = model.format,
                     .path = folder,
                     .array = std::string((*model.items)[0]),
                     .axes = model.axes,
                     .count = items->size(),
                     .items = items},
                    labels_from_text(labels, items->size())});
}

StoredImagesPointer open_shards(std::span<const ShardSpec> shards, OpenContext& context) {
  if (shards.size() > 100) allow_many_open_files();
  context.decode_limit /= std::ssize(shards);
  std::vector<StoredImagesPointer> opened{open_shard(shards.front(), 0, context)};
  const size_t notes = context.notes.size();
  for (const ShardSpec& shard : shards.subspan(1)) {
    opened.push_back(open_shard(shard, opened.size(), context));
    context.notes.resize(notes);  // the first speaks for all
  }
  return concatenate(std::move(opened));
}

}  // namespace simclr
