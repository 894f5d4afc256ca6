#include "app/cli/commands/output_file.h"

#include <dirent.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "io/run/checkpoint.h"
#include "io/run/model_config.h"
#include "io/run/run_folder.h"
#include "io/util/bytes.h"
#include "io/util/file_kind.h"
#include "io/util/file_system.h"
#include "io/util/text.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

// With the links followed, as far as the path exists.
fs::path resolved(const fs::path& path) {
  fs::path real;
  const std::error_code unresolved = retry_operation(path, [&](std::error_code& error) {
    real = fs::weakly_canonical(fs::absolute(path), error);
  });
  return unresolved ? fs::absolute(path) : real;
}

// Where the file will be: writing replaces a link at `out` itself, and follows those before it.
fs::path folder_of(const fs::path& out) { return resolved(fs::absolute(out).parent_path()); }

// A colon may be part of the path or of the part, so PATH[:PART] has several readings.
std::vector<std::string> possible_paths(const std::string& spec) {
  std::vector<std::string> paths;
  for (size_t end = spec.size(); end != std::string::npos && end > 0;
       end = spec.rfind(':', end - 1))
    paths.push_back(spec.substr(0, end));
  return paths;
}

bool matches_pattern(const fs::path& out, const fs::path& pattern) {
  if (pattern.string().find_first_of("*?[") == std::string::npos || path_exists(pattern) ||
      ::fnmatch(pattern.filename().c_str(), out.filename().c_str(), FNM_PERIOD) != 0) {
    return false;
  }
  const fs::path folder = folder_of(out);
  const fs::path folders = pattern.has_parent_path() ? pattern.parent_path() : ".";
  return ::fnmatch(resolved(folders).c_str(), folder.c_str(), FNM_PATHNAME | FNM_PERIOD) == 0 ||
         std::ranges::any_of(matching_paths(folders),
                             [&](const std::string& each) { return is_same_file(each, folder); });
}

// Other files in a run's folder are the user's, such as an earlier export, and may be replaced.
bool is_file_of_run(const fs::path& out, const RunFolder& run) {
  if (!is_folder(run.checkpoint_folder())) return false;
  if (is_checkpoint_name(out.filename()) && is_same_file(folder_of(out), run.checkpoint_folder()))
    return true;
  std::vector<fs::path> files = run.checkpoints();
  files.insert(files.end(), {run.config(), run.metrics()});
  return std::ranges::any_of(files, [&](const fs::path& file) { return is_same_file(out, file); });
}

bool is_weights_of_folder(const fs::path& out, const fs::path& folder) {
  return !is_folder(RunFolder(folder).checkpoint_folder()) &&
         is_same_file(out, folder / kFolderWeights);
}

// A run would take the file for its newest checkpoint, or remove it as an old one.
bool has_place_of_checkpoint(const fs::path& out) {
  const fs::path name = RunFolder("").checkpoint_folder().filename();
  return is_checkpoint_name(out.filename()) &&
         (out.parent_path().filename() == name || folder_of(out).filename() == name);
}

bool is_readable_file(const fs::path& path) { return is_file(path) && is_readable(path); }

// Whether a reader of the data's folders would take `out` for an image, as it is or as it will be.
bool passes_for_image(const fs::path& out, const Dataset& dataset) {
  const std::string extension = extension_of(out.string());
  if (extension == "png" || extension == extension_of(dataset.name(0))) return true;
  if (!is_readable_file(out)) return false;
  return is_image(kind_of_bytes(File(out).head(kSignatureBytes)));
}

// Whether `out` is the file of any row of a table. Links hide names, so every file is looked up,
// but only for an output that exists and could be an image or an array.
bool is_listed(const fs::path& out, const ShardSpec& shard) {
  if (shard.table.empty() || is_among(extension_of(out.string()), {"toml", "jsonl"})) return false;
  const auto own = status_of(out);
  if (!own) return false;
  const auto is_out = [&](const std::string& root, const NameList& names) {
    for (int64_t i = 0; i < names.size(); ++i) {
      const auto other = status_of(root + std::string(names[i]));
      if (other && other->st_dev == own->st_dev && other->st_ino == own->st_ino) return true;
    }
    return false;
  };
  return is_out(shard.path, *shard.items) || is_out("", *shard.other_files);
}

// The nearest folder on the way to `out` that exists already.
fs::path existing_folder_of(const fs::path& out) {
  fs::path folder = folder_of(out);
  while (!path_exists(folder) && folder.has_relative_path()) folder = folder.parent_path();
  return folder;
}

// Whether a walk from `root` that follows links comes to `folder`, or to `file` if that is given.
// Images that are not links cost no system call, unless `file` has a second hard link.
bool leads_to(const fs::path& root, const fs::path& folder, const fs::path& file = {}) {
  using Identity = std::pair<dev_t, ino_t>;
  const auto identity = [](const struct stat& of) { return Identity{of.st_dev, of.st_ino}; };
  const auto file_status = status_of(file);
  std::set<Identity> wanted;
  for (const auto& status : {file_status, status_of(folder)}) {
    if (status) wanted.insert(identity(*status));
  }
  const bool looks_at_all = file_status && file_status->st_nlink > 1;
  std::set<Identity> seen;
  for (std::vector<fs::path> pending{root}; !pending.empty();) {
    const fs::path path = std::move(pending.back());
    pending.pop_back();
    const auto status = status_of(path);
    if (!status) continue;
    if (wanted.contains(identity(*status))) return true;
    if (!S_ISDIR(status->st_mode) || !seen.insert(identity(*status)).second) continue;
    std::error_code unlisted;  // then the data's reader has not read it either
    for (const auto& [name, type] : folder_entries(path, unlisted)) {
      if (type != DT_REG || looks_at_all) pending.push_back(path / name);
    }
  }
  return false;
}

// Whether making the folder of `out` puts a new one beside the class folders under `root`.
bool adds_class(const fs::path& out, const fs::path& root, const Dataset& dataset) {
  if (path_exists(folder_of(out))) return false;
  const fs::path parent = existing_folder_of(out);
  const std::string first_image = dataset.name(0);
  if (first_image.find('/') == std::string::npos) return false;
  // One of the folders on the way to any image is its class.
  const std::vector<std::string>& classes = dataset.labels().class_names;
  for (fs::path way = fs::path(first_image).parent_path(); way.has_relative_path();
       way = way.parent_path()) {
    if (std::ranges::find(classes, way.filename().string()) != classes.end() &&
        is_same_file(root / way.parent_path(), parent)) {
      return true;
    }
  }
  return false;
}

// Whether `out` is a file of arrays beside those that were found by listing a folder.
bool adds_shard(const fs::path& out, const Dataset& dataset, const std::string& spec) {
  if (!is_among(extension_of(out.string()), {"h5", "hdf5", "npy"})) return false;
  const std::vector<std::string> paths = possible_paths(spec);
  const auto listed = std::ranges::find_if(paths, path_exists);
  if (listed == paths.end() || !is_folder(*listed)) return false;
  if (dataset.sizes_may_vary() && std::ranges::any_of(dataset.inputs(), is_folder)) return false;
  const fs::path folder = folder_of(out);
  const std::string below = fs::path(*listed) / "";
  return std::ranges::any_of(dataset.inputs(), [&](const std::string& input) {
    return input.starts_with(below) && is_same_file(fs::path(input).parent_path(), folder);
  });
}

// Here and below, `out` is the option and its value.
void refuse_effect(const std::string& out, const std::string& effect) {
  throw InputError(fmt::format(
      "{} {}, which is among the inputs of this command; choose another place", out, effect));
}

// Refuses what would change the images. Returns how else `file`, which is written for `out`, would
// join the data; nothing if it would not.
std::string check_effect(const fs::path& file, const std::string& out, const Dataset& dataset,
                         const std::string& spec) {
  std::string effect = adds_shard(file, dataset, spec) ? "adds a shard to " + spec : "";
  for (const std::string& path : possible_paths(spec)) {
    if (matches_pattern(file, path)) effect = "matches " + path;
  }
  for (const ShardSpec& shard : dataset.spec().shards) {
    if (is_listed(file, shard)) refuse_effect(out, "would replace an image of " + shard.table);
  }
  for (const std::string& input : dataset.inputs()) {
    if (is_same_file(file, input)) refuse_effect(out, "would replace " + input);
    if (!is_folder(input)) continue;
    if (passes_for_image(file, dataset) && leads_to(input, existing_folder_of(file), file))
      refuse_effect(out, "would be read as an image of " + input);
    if (adds_class(file, input, dataset)) effect = "adds a class folder to " + input;
  }
  return effect;
}

void warn_of_effect(const std::string& out, const std::string& effect, Console& console) {
  if (effect.empty()) return;
  console.warn(fmt::format("{} {}, so later commands will find other data there", out, effect));
}

}  // namespace

std::vector<std::string> input_paths(const OptionSet& options) {
  std::vector<std::string> paths;
  for (const Option& option : options.all()) {
    if (option.is_path && option.name != "out") paths.push_back(to_text(option.value()));
  }
  return paths;
}

void check_output_path(const fs::path& out, std::initializer_list<std::string_view> endings,
                       const std::vector<std::string>& inputs) {
  if (std::find(endings.begin(), endings.end(), out.extension().string()) == endings.end()) {
    throw InputError(fmt::format("--out needs a name that ends in {}, not {}",
                                 fmt::join(endings.begin(), endings.end(), " or "), out.string()));
  }
  for (const std::string& input : inputs) {
    for (const std::string& path : possible_paths(input)) {
      if (is_same_file(out, path) || is_weights_of_folder(out, path)) {
        throw InputError(
            fmt::format("--out {} is an input of this command; choose another name", out.string()));
      }
      if (is_file_of_run(out, RunFolder(path)))
        refuse_effect("--out " + out.string(), "belongs to the run in " + path);
    }
  }
  if (is_folder(out))
    throw InputError(fmt::format("--out {} is a folder; give a file's name", out.string()));
  if (is_readable_file(out) && is_checkpoint(out)) {
    throw InputError(fmt::format(
        "--out {} is a checkpoint, which no output replaces; choose another name", out.string()));
  }
  if (has_place_of_checkpoint(out)) {
    throw InputError(fmt::format(
        "--out {} would be taken for a run's checkpoint; choose another name", out.string()));
  }
}

void check_not_read(const fs::path& out, const Dataset& dataset, const std::string& spec,
                    Console& console) {
  const std::string named = "--out " + out.string();
  warn_of_effect(named, check_effect(out, named, dataset, spec), console);
}

void check_run_not_read(const fs::path& run, const Dataset& dataset, const std::string& spec,
                        Console& console, std::string_view option) {
  const std::string named = fmt::format("{} {}", option, run.string());
  const RunFolder folder(run);
  for (const fs::path& file : {folder.config(), folder.metrics()})
    check_effect(file, named, dataset, spec);
  warn_of_effect(named, check_effect(folder.checkpoint(0), named, dataset, spec), console);
}

void make_output_folder(const fs::path& out) {
  const std::error_code error = make_folders(fs::absolute(out).parent_path());
  if (error)
    throw InputError(
        fmt::format("cannot make the folder for --out {}: {}", out.string(), error.message()));
}

void check_output_file(const fs::path& out, std::initializer_list<std::string_view> endings,
                       const std::vector<std::string>& inputs) {
  check_output_path(out, endings, inputs);
  make_output_folder(out);
}

}  // namespace simclr
