// A table as the data set: its rows give the files, their order and their labels.
#include <unordered_map>

#include "io/dataset/infer/image_table.h"
#include "io/dataset/infer/inference.h"
#include "io/dataset/infer/label_table.h"
#include "io/util/sample.h"

namespace simclr {
namespace {

constexpr size_t kMissingFilesNamed = 10;
constexpr int64_t kFilesSampledForAxes = 8;

std::string root_of(const std::string& table, const std::string& given) {
  if (given.empty()) return table.substr(0, table.size() - last_component(table).size());
  if (!is_folder(given)) refuse(given, "is not a folder. Check --image-root.");
  return given.ends_with('/') ? given : given + '/';
}

// With an absolute path among them, the names stand on their own.
void list_files(const ImageTable& table, std::span<const int64_t> rows, ShardSpec& shard) {
  const auto names = std::make_shared<NameList>();
  std::string prefix;
  if (std::ranges::any_of(rows, [&](int64_t row) { return table.path_of(row)[0] == '/'; }))
    prefix = std::exchange(shard.path, {});
  ImageKinds kinds;
  for (const int64_t row : rows) {
    const std::string path = table.path_of(row);
    names->push_back(path[0] == '/' ? path : prefix + path);
    kinds.add(image_kind_of_extension(extension_of(path)));
  }
  shard.codecs = kinds.names();
  shard.count = names->size();
  shard.items = names;
}

// Returns the files that exist, or at least a sample of them.
Paths check_files(const ImageTable& table, std::span<const int64_t> rows, const ShardSpec& shard,
                  Inference& inference) {
  std::unordered_map<std::string_view, int64_t> first_rows;
  std::vector<int64_t> present;
  int64_t repeats = 0;
  std::string first_repeat;
  std::string named;
  int64_t missing = 0;
  for (int64_t i = 0; i < shard.count; ++i) {
    const std::string_view name = (*shard.items)[i];
    const int64_t line = table.cells().line(rows[i]);
    if (const auto [first, is_new] = first_rows.emplace(name, line); !is_new && repeats++ == 0)
      first_repeat = fmt::format("{} on lines {} and {}", name, first->second, line);
    if (is_file(shard.path + std::string(name))) {
      present.push_back(i);
    } else if (missing++ < int64_t{kMissingFilesNamed}) {
      named += fmt::format("{}{}{} (line {})", missing > 1 ? ", " : "", shard.path, name, line);
    }
  }
  if (missing > 0) {
    const std::string cause =
        fmt::format("{} of the {} files that it lists are missing: {}{}", missing, shard.count,
                    named, missing > int64_t{kMissingFilesNamed} ? ", and more" : "");
    if (present.empty()) refuse(shard.table, "{}. Check --image-root and --path-template.", cause);
    if (missing > inference.options.policy.most_unreadable) {
      refuse(shard.table,
             "{}. Restore them, remove their rows, or let other images stand in with "
             "--max-unreadable {}.",
             cause, missing);
    }
    inference.warn(fmt::format("{}: {}.", shard.table, cause));
  }
  if (repeats > 0) {
    inference.warn(
        fmt::format("{}: {} rows repeat a file, such as {}. Each row is an image of its own.",
                    shard.table, repeats, first_repeat));
  }
  Paths sample;
  for (const int64_t i : spread_sample(std::ssize(present), kFilesSampledForAxes))
    sample.push_back(shard.path + std::string((*shard.items)[present[i]]));
  return sample;
}

// If the files are arrays, each must be one image.
void describe_array_files(const Paths& sample, ShardSpec& shard, Inference& inference) {
  if (!is_among(extension_of(sample[0]), {"npy", "npz", "h5", "hdf5", "mat"})) return;
  OpenOptions options = inference.options;
  options.labels = "none";
  Inference one{{inference.peers, inference.decode_limit}, options, {}, inference.axes};
  one.axes = infer_file_axes(sample, Paths(sample.size()), one);
  add_file(sample[0], "", one);
  const ShardSpec& model = one.shards[0].spec;
  if (model.storage != Storage::kImageArrays || model.count != 1) {
    refuse(sample[0],
           "is read as {} images, but a row of {} names one. If it is one, give --axes, such as HW "
           "or CHW.",
           model.count, shard.table);
  }
  for (std::string& warning : one.warnings) inference.warn(std::move(warning));
  shard.storage = Storage::kArrayFiles;
  shard.array = (*model.items)[0];
  shard.axes = model.axes;
}

void read_table_labels(const ImageTable& table, const std::vector<int64_t>& rows,
                       std::vector<int64_t> other_columns, Shard& shard, Inference& inference) {
  const OpenOptions& options = inference.options;
  const std::string& wanted = options.labels.empty() ? options.label_column : options.labels;
  const ShardSpec& spec = shard.spec;
  other_columns.insert(other_columns.end(), table.path_columns().begin(),
                       table.path_columns().end());
  TableLabels found = read_listed_labels(
      {table.cells(), table.titles(), rows, table.path_columns()[0], std::move(other_columns)},
      spec.table, wanted,
      {spec.count, [&](int64_t index) { return std::string((*spec.items)[index]); }});
  for (std::string& warning : found.warnings) inference.warn(std::move(warning));
  if (found.labels.values.empty()) return;
  shard.labels = std::move(found.labels);
  shard.spec.label_file = spec.table;
  shard.spec.label_part = found.column;
}

}  // namespace

void add_table(const std::string& path, const std::string& conditions, Inference& inference) {
  const OpenOptions& options = inference.options;
  Shard shard{{.storage = Storage::kImageFiles,
               .format = "table",
               .path = root_of(path, options.image_root),
               .table = path}};
  const ImageTable table(path, shard.spec.path, options.path_template);
  std::vector<int64_t> condition_columns;
  const std::vector<int64_t> rows = table.select(conditions, condition_columns);
  list_files(table, rows, shard.spec);
  describe_array_files(check_files(table, rows, shard.spec, inference), shard.spec, inference);
  if (inference.wants_own_labels())
    read_table_labels(table, rows, std::move(condition_columns), shard, inference);
  inference.inputs.push_back(path);
  inference.shards.push_back(std::move(shard));
}

}  // namespace simclr
