#include "app/train/recorded_out.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/util/atomic_file.h"
#include "io/util/file_system.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

// Every record has all of these, and a config written by hand rarely has one. Unlike a comment,
// they are in the records of every release, and outlast a tool that rewrites the file.
constexpr std::array<std::string_view, 8> kKeysOfARecord = {
    "start-timeout", "stall-timeout", "bucket-mb",  "eager",
    "decode-limit",  "channel-axis",  "val-images", "save-every-epochs"};
constexpr int kFewestKeys = 6;  // so that a record with a line or two deleted still is one

bool out_is_recorded(const OptionSet& options, const TrainOptions& values) {
  const auto keys = std::ranges::count_if(kKeysOfARecord,
                                          [&](std::string_view key) { return options.given(key); });
  return options.source("out") == Source::kConfig && fs::path(values.out).is_absolute() &&
         keys >= kFewestKeys;
}

fs::path template_note(const RunFolder& folder) { return folder.path() / ".started-from"; }

bool holds_a_run(const RunFolder& folder) {
  return !folder.checkpoints().empty() ||
         (is_folder(folder.checkpoint_folder()) && path_exists(folder.metrics()));
}

// The run whose config.toml this is, by its own place or by that of the file that it links to.
std::optional<RunFolder> run_around(const fs::path& file) {
  fs::path target;
  if (retry_operation(file, [&](std::error_code& error) { target = fs::canonical(file, error); }))
    target.clear();
  for (const fs::path& path : {fs::absolute(file), target}) {
    RunFolder folder(path.parent_path());
    if (path == folder.config() && holds_a_run(folder)) return folder;
  }
  return std::nullopt;
}

// Copying a run whose folders are links to another disk copies the links.
void check_nothing_shared(const RunFolder& copy, const RunFolder& original) {
  for (const auto part : {&RunFolder::checkpoint_folder, &RunFolder::tensorboard}) {
    if (!is_same_file((copy.*part)(), (original.*part)())) continue;
    throw InputError(fmt::format(
        "{} is the same folder as {}, so this copy would write into the run that it came from; "
        "copy the run with cp -rL",
        (copy.*part)().string(), (original.*part)().string()));
  }
}

bool was_started_from(const RunFolder& folder, const fs::path& file) {
  if (!is_file(template_note(folder))) return false;
  const std::string noted = read_text(template_note(folder));
  return noted == fs::absolute(file) || is_same_file(noted, file);
}

}  // namespace

std::string settle_recorded_out(const World& world, Console& console, const OptionSet& options,
                                TrainOptions& values) {
  std::string template_path;
  world.sync_errors([&] {
    if (!world.is_root() || !out_is_recorded(options, values)) return;
    const fs::path file = values.config_with_out;
    const RunFolder named(values.out);
    if (const std::optional<RunFolder> own = run_around(file)) {
      if (is_same_file(own->path(), named.path())) return;
      check_nothing_shared(*own, named);
      console.say(fmt::format("{} was recorded in {}; the run goes on where the file is now.",
                              file.string(), values.out));
      values.out = own->path();
    } else if (!holds_a_run(named)) {
      template_path = fs::absolute(file);
    } else if (!was_started_from(named, file)) {
      throw InputError(fmt::format(
          "{} is a copy of a run's config.toml, and its `out` names the run in {}. Give a new "
          "--out or change that line; to resume that run, give --out {}",
          file.string(), values.out, shell_quoted(values.out)));
    }
  });
  world.broadcast(values.out);
  return template_path;
}

void note_template(const RunFolder& folder, const std::string& path) {
  write_atomically(template_note(folder), path);
}

}  // namespace simclr
