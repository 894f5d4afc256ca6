// A table as the data set: its rows give the files, their order and their labels.
#include <zlib.h>

#include <unordered_map>

#include "io/dataset/infer/inference.h"
#include "io/dataset/infer/table_rows.h"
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

void warn_of_odd_rows(const ImageTable& table, Inference& inference) {
  if (table.footer() != kNoRow) {
    inference.warn(fmt::format("{}: its rows from line {} on name no image, and are left out.",
                               table.where(), table.cells().line(table.footer())));
  }
  const auto is_short = [&](int64_t row) { return table.is_short(row); };
  if (const auto first = std::ranges::find_if(table.rows(), is_short);
      first != table.rows().end()) {
    inference.warn(fmt::format(
        "{}: {} of its rows, from line {}, have fewer cells than there are titles. Their last "
        "columns are read as empty.",
        table.where(), std::ranges::count_if(table.rows(), is_short), table.cells().line(*first)));
  }
}

struct ListedFiles {
  NameList names;  // of the chosen rows
  std::vector<int64_t> lines;
  std::vector<int64_t> present;  // positions among the names
  std::vector<int64_t> missing;
  NameList others;  // all that the other rows may mean
};

ListedFiles find_files(const ImageTable& table, const ChosenRows& chosen) {
  ListedFiles files;
  std::vector<int64_t> unnamed;  // lines
  for (int64_t position = 0; position < std::ssize(table.rows()); ++position) {
    const int64_t row = table.rows()[position];
    const Paths paths = table.paths_of(row);
    if (!std::ranges::binary_search(chosen.positions, position)) {
      for (const std::string& path : paths) files.others.push_back(path);
    } else if (paths.empty()) {
      unnamed.push_back(table.cells().line(row));
    } else {
      const auto found = std::ranges::find_if(
          paths, [&](const std::string& path) { return table.has_file(path); });
      if (found == paths.end() && table.is_short(row)) {
        refuse(table.where(),
               "line {} has fewer cells than there are titles, and its file is missing. Check its "
               "delimiters.",
               table.cells().line(row));
      }
      (found == paths.end() ? files.missing : files.present).push_back(files.names.size());
      files.names.push_back(found == paths.end() ? paths[0] : *found);
      files.lines.push_back(table.cells().line(row));
    }
  }
  if (unnamed.empty()) return files;
  Paths columns;
  for (const int64_t column : table.path_columns()) columns.push_back(table.name_of(column));
  refuse(table.where(),
         "{} of its rows, from line {}, name no file: a cell of {} is empty, or is not the whole "
         "number that --path-template asks for. Correct or remove them, or skip empty cells with a "
         "condition such as '{}!='.",
         unnamed.size(), unnamed[0], listed(columns), columns.back());
}

std::string under(const std::string& root, std::string_view name) {
  return (name.starts_with('/') ? "" : root) + std::string(name);
}

void check_missing(const ListedFiles& files, const ShardSpec& shard, Inference& inference) {
  if (files.missing.empty()) return;
  std::string cause = fmt::format(
      "{} of the {} files that it lists are missing:", files.missing.size(), files.names.size());
  for (const int64_t i :
       std::span(files.missing).first(std::min(files.missing.size(), kMissingFilesNamed))) {
    cause += fmt::format(" {} (line {}),", under(shard.path, files.names[i]), files.lines[i]);
  }
  cause.pop_back();
  if (files.missing.size() > kMissingFilesNamed) cause += ", and more";
  const std::string_view zeros =
      inference.options.path_template.empty()
          ? ""
          : " If numbers have lost their leading zeros, pad them as in {id:05}.";
  if (files.present.empty())
    refuse(shard.table, "{}. Check --image-root and --path-template.{}", cause, zeros);
  if (std::ssize(files.missing) > inference.options.policy.most_unreadable) {
    refuse(shard.table,
           "{}. Restore them, remove their rows, or let other images stand in with "
           "--max-unreadable {}.{}",
           cause, files.missing.size(), zeros);
  }
  inference.warn(fmt::format("{}: {}.", shard.table, cause));
}

void warn_of_repeats(const ListedFiles& files, const std::string& table, Inference& inference) {
  std::unordered_map<std::string_view, int64_t> first_lines(files.lines.size());
  int64_t repeats = 0;
  std::string example;
  for (int64_t i = 0; i < files.names.size(); ++i) {
    const auto [first, is_new] = first_lines.emplace(files.names[i], files.lines[i]);
    if (!is_new && repeats++ == 0)
      example = fmt::format("{} on lines {} and {}", first->first, first->second, files.lines[i]);
  }
  if (repeats > 0) {
    inference.warn(fmt::format(
        "{}: {} of its rows repeat a file, such as {}. Each row is an image of its own.", table,
        repeats, example));
  }
  // Most likely the other rows are held out.
  for (int64_t i = 0; i < files.others.size(); ++i) {
    const auto chosen = first_lines.find(files.others[i]);
    if (chosen == first_lines.end()) continue;
    return inference.warn(
        fmt::format("{}: {} is on line {}, and also in a row that does not meet the condition.",
                    table, chosen->first, chosen->second));
  }
}

// Without the folders that all names share, so that the images may be moved.
std::string checksum_of(const NameList& names) {
  std::string_view shared = names[0];
  for (int64_t i = 1; i < names.size(); ++i)
    shared = {shared.begin(), std::ranges::mismatch(shared, names[i]).in1};
  const size_t start = shared.rfind('/') + 1;
  uLong sum = 0;
  for (int64_t i = 0; i < names.size(); ++i) {
    const std::string line = std::string(names[i].substr(start)) + '\n';
    sum = crc32_z(sum, reinterpret_cast<const Bytef*>(line.data()), line.size());
  }
  return fmt::format("paths {:08x}", sum);
}

// A run's fingerprint has the count and a sample of the images, so it can miss an edit of a few
// rows.
void check_same_rows(const ShardSpec& shard, const TrainingData& run) {
  if (!run.resumed || !run.spec || run.spec->shards.size() != 1) return;
  const ShardSpec& recorded = run.spec->shards[0];
  if (recorded.table.empty() || recorded.count != shard.count || recorded.stored == shard.stored)
    return;
  refuse(shard.table,
         "lists other files, or in another order, than {} did when the run in --out began. Give "
         "the earlier table and condition, or choose a new --out.",
         recorded.table);
}

// With an absolute path among them, the names stand on their own.
void take_names(ListedFiles files, ShardSpec& shard) {
  NameList others;
  for (int64_t i = 0; i < files.others.size(); ++i)
    others.push_back(under(shard.path, files.others[i]));
  bool any_absolute = false;
  ImageKinds kinds;
  for (int64_t i = 0; i < files.names.size(); ++i) {
    any_absolute |= files.names[i].starts_with('/');
    kinds.add(image_kind_of_extension(extension_of(files.names[i])));
  }
  if (any_absolute) {
    const NameList own = std::exchange(files.names, {});
    for (int64_t i = 0; i < own.size(); ++i) files.names.push_back(under(shard.path, own[i]));
    shard.path.clear();
  }
  shard.codecs = kinds.names();
  shard.count = files.names.size();
  shard.items = std::make_shared<NameList>(std::move(files.names));
  shard.other_files = std::make_shared<NameList>(std::move(others));
}

}  // namespace

void add_table(const std::string& path, const std::string& conditions, Inference& inference) {
  const OpenOptions& options = inference.options;
  Shard shard{{.storage = Storage::kImageFiles,
               .format = "table",
               .path = root_of(path, options.image_root),
               .table = path}};
  const ImageTable table(path, shard.spec.path, options.path_template);
  warn_of_odd_rows(table, inference);
  const ChosenRows chosen = choose_rows(table, conditions);
  for (const std::string& warning : chosen.warnings) inference.warn(warning);

  ListedFiles files = find_files(table, chosen);
  check_missing(files, shard.spec, inference);
  warn_of_repeats(files, path, inference);
  Paths sample;
  for (const int64_t i : spread_sample(std::ssize(files.present), kFilesSampledForAxes))
    sample.push_back(under(shard.spec.path, files.names[files.present[i]]));
  shard.spec.stored = checksum_of(files.names);
  take_names(std::move(files), shard.spec);
  check_same_rows(shard.spec, options.training);
  describe_array_files(sample, shard.spec, inference);

  if (inference.wants_own_labels()) {
    TableLabels found = read_row_labels(
        table, chosen, options.labels.empty() ? options.label_column : options.labels);
    for (std::string& warning : found.warnings) inference.warn(std::move(warning));
    shard.labels = std::move(found.labels);
    if (!shard.labels.values.empty())
      std::tie(shard.spec.label_file, shard.spec.label_part) = std::pair(path, found.column);
  }
  inference.inputs.push_back(path);
  inference.shards.push_back(std::move(shard));
}

}  // namespace simclr
