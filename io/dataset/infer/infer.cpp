#include "io/dataset/infer/infer.h"

#include "io/dataset/infer/classes.h"
#include "io/dataset/infer/inference.h"
#include "io/dataset/infer/table_cells.h"
#include "io/util/limits.h"
#include "io/util/sorted.h"

namespace simclr {
namespace {

// Also one that is not UTF-8, so that the message can say so.
bool is_table(const std::string& path) {
  const std::string extension = extension_of(path);
  if (!is_file(path) || extension == "bin") return false;
  refuse_spreadsheet(path);
  const FileKind kind = kind_of_file(path);
  return kind == FileKind::kText ||
         (kind == FileKind::kUnknown && is_among(extension, {"csv", "tsv", "txt"}));
}

Inference find_shards(const DataSource& source, const OpenOptions& options, const Peers& alone) {
  Inference inference{
      {alone, options.decode_limit},
      options,
      names_a_label_file(options.labels) ? parse_source(options.labels) : DataSource(),
      options.axes};
  const auto& [path, parts] = source;
  if (DataSource& file = inference.label_file;
      file.part.empty() && !options.label_column.empty() && is_table(file.path))
    file.part = options.label_column;
  if (is_table(path)) {
    add_table(path, parts, inference);
    return inference;
  }
  for (const std::string& part : parts_of(parts)) {
    if (is_pattern(path)) {
      add_files(files_of_pattern(path), part, path, /*of_folder=*/false, inference);
    } else if (is_folder(path)) {
      add_folder(path, part, inference);
    } else if (path_exists(path)) {
      add_file(path, part, inference);
    } else {
      refuse_missing(parts.empty() ? path : fmt::format("{}:{}", path, parts));
    }
  }
  number_tar_labels(path, inference);
  return inference;
}

StoredLabels own_labels(std::vector<Shard>& shards) {
  std::vector<StoredLabels> labels;
  std::vector<int64_t> sizes;
  for (Shard& shard : shards) {
    labels.push_back(std::move(shard.labels));
    sizes.push_back(shard.spec.count);
  }
  return join_labels(std::move(labels), sizes);
}

// The training split that goes with a held-out one: `d.h5:train` for `d.h5:test`, x_train.npy for
// x_test.npy, train/x.npy for val/x.npy, or `t.csv:split=train` for `t.csv:split=test`.
std::optional<DataSource> training_split_of(const DataSource& source) {
  const auto is_held_out = [](std::string_view name) {
    return !is_among(hints_of(name).split, {"", "train"});
  };
  const Paths parts = parts_of(source.part);
  const size_t equals = source.part.find('=');
  if (equals != std::string::npos && is_table(source.path)) {
    const std::string column = source.part.substr(0, equals);
    if (!column.ends_with('!') &&
        !is_among(split_named(source.part.substr(equals + 1)), {"", "train"}))
      return DataSource{source.path, column + "=train"};
  } else if (std::any_of(parts.begin(), parts.end(), is_held_out)) {
    return DataSource{source.path, "train"};
  }
  std::string_view path = source.path;
  while (path.ends_with('/')) path.remove_suffix(1);
  for (const std::string_view named : {path, parent_of(path)}) {
    const std::string_view name = last_component(named);
    if (!is_held_out(name)) continue;
    for (const std::string_view word : {"train", "training"}) {
      const std::string other = std::string(path).replace(named.size() - name.size(), name.size(),
                                                          with_split(name, word));
      if (path_exists(other)) return DataSource{other, source.part};
      if (const std::string any = with_wildcards(other);
          is_pattern(any) && !matching_paths(any).empty())
        return DataSource{any, source.part};
    }
  }
  return std::nullopt;
}

// What look(its inference) gives; its files join `inputs`. A training split that cannot be read has
// no say.
template <typename Look>
auto ask_training_split(const DataSource& source, OpenOptions options, Paths& inputs,
                        const Look& look) -> std::optional<std::invoke_result_t<Look, Inference&>> {
  const std::optional<DataSource> training = training_split_of(source);
  if (!training) return std::nullopt;
  options.training.spec.reset();
  const Peers alone;
  try {
    Inference inference = find_shards(*training, options, alone);
    inputs.insert(inputs.end(), inference.inputs.begin(), inference.inputs.end());
    return look(inference);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

StoredLabels find_all_labels(const DataSource& source, Inference& inference) {
  const OpenOptions& options = inference.options;
  const ShardSpec& first = inference.shards.front().spec;
  if (DataSource file = inference.label_file; !file.path.empty()) {
    if (options.training.resumed && options.training.spec && file.part.empty()) {
      for (const ShardSpec& recorded : options.training.spec->shards) {
        if (recorded.label_file == last_component(file.path)) file.part = recorded.label_part;
      }
    }
    const std::string data = fmt::format("{}/{}", last_component(source.path), source.part);
    StoredLabels labels = read_label_file(file, inference.shards, data, inference);
    const std::optional<DataSource> other = training_split_of({file.path});
    if (!other) return labels;
    const auto training =
        ask_training_split(source, options, inference.inputs, [&](Inference& split) {
          return read_label_file({other->path, file.part}, split.shards, "train", split);
        });
    return training ? numbered_like(std::move(labels), *training) : labels;
  }
  if (!inference.wants_own_labels()) return {};
  const auto lacks_labels = std::ranges::find_if(inference.shards, [](const Shard& shard) {
    return shard.labels.values.empty() &&
           hints_of(shard.spec.path + "/" + shard.spec.array).split != "unlabeled" &&
           (!shard.spec.items || shard.spec.extents);
  });
  StoredLabels labels = own_labels(inference.shards);
  if (!labels.values.empty() && lacks_labels != inference.shards.end()) {
    inference.warn(lacks_labels->spec.path + ": has no labels, though other shards have.");
  }
  if (labels.values.empty() && !options.labels.empty() && first.table.empty())
    refuse_missing(parse_source(options.labels).path);
  if (distinct(labels.values) == std::vector<int64_t>{-1, 0, 1}) {
    inference.warn(first.path +
                   ": of the labels -1, 0 and 1, -1 is read as no label. If it is a class, add 1 "
                   "to them all.");
  }
  // Folders and records know their classes, and a file knows those of the splits that it holds.
  if (labels.values.empty() || (first.storage == Storage::kImageFiles && first.table.empty()) ||
      first.storage == Storage::kRecords)
    return labels;
  // Numbers from 0 are kept whatever the training shards hold, and those take long to index.
  if (first.storage == Storage::kTarMembers && labels.names.empty() &&
      std::ranges::count(labels.values, 0) > 0 && std::ranges::max(labels.values) < kMaxClasses)
    return labels;
  const std::optional<StoredLabels> training =
      ask_training_split(source, options, inference.inputs, [&](Inference& other) {
        const ShardSpec& theirs = other.shards.front().spec;
        return theirs.path == first.path && theirs.table == first.table ? StoredLabels()
                                                                        : own_labels(other.shards);
      });
  return training && !training->values.empty() ? numbered_like(std::move(labels), *training)
                                               : labels;
}

}  // namespace

const ShardSpec* Inference::recorded(const std::string& path) const {
  const std::optional<DatasetSpec>& spec = options.training.spec;
  if (!options.training.resumed || !spec || shards.size() >= spec->shards.size()) return nullptr;
  const ShardSpec& next = spec->shards[shards.size()];
  return next.path == last_component(path) ? &next : nullptr;
}

DatasetSpec infer_shards_and_labels(const std::string& text, const OpenOptions& options) {
  const DataSource source = parse_source(text);
  const Peers alone;
  Inference inference = find_shards(source, options, alone);
  const bool expects_table = !options.image_root.empty() || !options.path_template.empty() ||
                             (!options.label_column.empty() && inference.label_file.path.empty());
  if (expects_table && inference.shards.front().spec.table.empty() && !options.training.spec) {
    inference.warn(text +
                   ": is not a table, so --image-root, --path-template and --label-column do not "
                   "apply to it.");
  }
  int64_t images = 0;
  for (const Shard& shard : inference.shards) images += shard.spec.count;
  if (images > kMaxImages) {
    refuse(text, "has {} images, above the limit of {}. Use a part of it.", images, kMaxImages);
  }
  DatasetSpec spec{.origin = fmt::format("{} {}", inference.shards.front().spec.format, text),
                   .labels = number_classes(find_all_labels(source, inference), inference.notes),
                   .legacy_rules = inference.legacy(),
                   .notes = std::move(inference.notes),
                   .warnings = std::move(inference.warnings),
                   .inputs = std::move(inference.inputs)};
  if (const TrainingData& run = options.training;
      run.resumed && run.spec && options.labels.empty() && spec.labels.values.empty() &&
      !run.spec->labels.class_names.empty()) {
    spec.warnings.push_back(text +
                            ": had labels when the run began, and now has none. Give --labels.");
  }
  for (Shard& shard : inference.shards) spec.shards.push_back(std::move(shard.spec));
  return spec;
}

std::optional<PixelSpec> pixels_of_training_split(const std::string& text, OpenOptions options,
                                                  Paths& inputs) {
  options.labels = "none";
  return ask_training_split(parse_source(text), options, inputs, [&](Inference& inference) {
    DatasetSpec spec;
    for (const Shard& shard : inference.shards) spec.shards.push_back(shard.spec);
    infer_pixels(
        *open_shards(spec.shards, inference), options, [] { return std::nullopt; }, spec);
    return spec.pixels;
  });
}

}  // namespace simclr
