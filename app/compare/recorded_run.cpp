#include "app/compare/recorded_run.h"

#include <dirent.h>
#include <fmt/format.h>

#include <algorithm>

#include "app/compare/markup.h"
#include "app/train/resume.h"
#include "io/util/file_system.h"
#include "io/util/refuse.h"
#include "io/util/text.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

bool is_run(const RunFolder& folder) {
  return is_file(folder.metrics()) ||
         (is_file(folder.config()) && is_folder(folder.checkpoint_folder()));
}

// What eval makes in its --run-dir, from the outermost to the innermost. Each is optional.
constexpr std::array<std::string_view, 3> kEvalFolders = {"baseline", "repeat-", "fold-"};

// `eval_folders` are followed beyond the `levels`, and also inside a run.
std::vector<fs::path> runs_under(const fs::path& path, int levels,
                                 std::span<const std::string_view> eval_folders = kEvalFolders) {
  std::vector<fs::path> found;
  if (is_run(RunFolder(path))) {
    found.push_back(path);
    levels = 0;
  }
  std::error_code unlisted;  // then it has no run that could be read
  std::vector<FolderEntry> entries = folder_entries(path, unlisted);
  std::ranges::sort(entries, natural_less, &FolderEntry::name);
  for (const FolderEntry& entry : entries) {
    if (entry.type == DT_REG) continue;
    const auto kind = std::ranges::find_if(eval_folders, [&](std::string_view start) {
      return start.ends_with('-') ? entry.name.starts_with(start) : entry.name == start;
    });
    std::vector<fs::path> inner;
    if (levels > 0) {
      inner = runs_under(path / entry.name, levels - 1);
    } else if (kind != eval_folders.end()) {
      inner = runs_under(path / entry.name, 0, {kind + 1, eval_folders.end()});
    }
    std::ranges::move(inner, std::back_inserter(found));
  }
  return found;
}

std::vector<fs::path> find_runs(std::span<const std::string> paths) {
  constexpr int kLevels = 2;  // as in runs/sweep/lr-1
  std::vector<fs::path> folders;
  for (const std::string& path : paths) {
    const std::vector<fs::path> found = runs_under(path, kLevels);
    if (found.empty()) {
      refuse(printable(path), "{}. Give folders that train wrote as --out, or eval as --run-dir",
             is_folder(path)     ? "neither it nor a folder in it has a run's metrics.jsonl"
             : path_exists(path) ? "it is not a folder"
                                 : "there is no such folder");
    }
    for (const fs::path& folder : found) {
      const auto is_same = [&](const fs::path& other) { return is_same_file(folder, other); };
      if (std::ranges::none_of(folders, is_same)) folders.push_back(folder);
    }
  }
  return folders;
}

void name_runs(std::vector<RecordedRun>& runs) {
  for (RecordedRun& run : runs) {
    std::error_code error;  // the working folder is gone
    const fs::path whole = fs::absolute(run.folder.path(), error);
    run.name = (error ? run.folder.path() : whole).lexically_normal();
    while (run.name.size() > 1 && run.name.ends_with('/')) run.name.pop_back();
  }
  const auto all_begin_with = [&](const std::string& start) {
    return std::ranges::all_of(runs, [&](const RecordedRun& run) {
      return run.name.size() > start.size() && run.name.starts_with(start);
    });
  };
  size_t shared = 0;
  for (size_t slash = 0; (slash = runs[0].name.find('/', slash + 1)) != std::string::npos &&
                         all_begin_with(runs[0].name.substr(0, slash + 1));) {
    shared = slash + 1;
  }
  for (RecordedRun& run : runs) run.name.erase(0, shared);
}

// A run in progress may remove a checkpoint at any time.
void read_checkpoint_header(RecordedRun& run) {
  for (const fs::path& path : run.folder.checkpoints()) {
    try {
      run.checkpoint = CheckpointReader(path).header();
      return;
    } catch (const InputError& error) {
      run.notes.emplace_back(error.what());
    }
  }
}

RecordedRun read_run(const fs::path& path) {
  RecordedRun run{RunFolder(path)};
  const auto note_failure = [&](std::string_view consequence, const auto& read) {
    try {
      read();
    } catch (const InputError& error) {
      run.notes.push_back(fmt::format("{}: {}", consequence, error.what()));
    }
  };
  note_failure("its options are not known",
               [&] { run.options = RecordedOptions::read(run.folder.config()); });
  note_failure("its log is left out", [&] {
    if (!is_file(run.folder.metrics())) throw InputError("it has no metrics.jsonl");
    run.log = RunLog::read(run.folder.metrics());
  });
  note_failure("its checkpoints are left out", [&] { read_checkpoint_header(run); });

  if (run.log.other_lines > 0) {
    run.notes.push_back(fmt::format("left out {} of metrics.jsonl that could not be read",
                                    counted(run.log.other_lines, "line")));
  }
  for (const Series& series : run.log.series) {
    const auto first = std::ranges::find_if(
        series.points, [](const LoggedValue& point) { return !std::isfinite(point.value); });
    if (first == series.points.end()) continue;
    run.notes.push_back(fmt::format("{} is not finite in {}, first at step {}", series.name,
                                    counted(series.count_not_finite(), "row"), first->step));
  }
  run.step = std::max(run.log.step, run.checkpoint ? run.checkpoint->step : 0);
  run.steps_per_epoch = run.checkpoint ? run.checkpoint->steps_per_epoch : run.log.steps_per_epoch;
  return run;
}

}  // namespace

int64_t RecordedRun::epochs() const {
  return options.values.empty() ? 0 : std::get<int64_t>(options.value("epochs"));
}

Fingerprints RecordedRun::fingerprints() const {
  if (!checkpoint) return {};
  const std::string& whole = checkpoint->data_fingerprint;
  return {.data = whole.substr(0, whole.find_first_of(", ")),
          .labels = std::string(fingerprint_part(whole, kLabelsKey)),
          .weights = std::string(fingerprint_part(whole, kWeightsKey))};
}

std::vector<RecordedRun> read_runs(std::span<const std::string> paths) {
  std::vector<RecordedRun> runs;
  for (const fs::path& path : find_runs(paths)) runs.push_back(read_run(path));
  name_runs(runs);
  return runs;
}

ComparedOptions compare_options(std::span<const RecordedRun> runs) {
  // An option that only a later run has goes after the one that it follows there.
  std::vector<std::string> names;
  for (const RecordedRun& run : runs) {
    auto place = names.begin();
    for (const auto& [name, value] : run.options.values) {
      const auto known = std::ranges::find(names, name);
      place = (known == names.end() ? names.insert(place, name) : known) + 1;
    }
  }
  ComparedOptions compared;
  for (const std::string& name : names) {
    std::vector<Option::Value> values;
    for (const RecordedRun& run : runs) {
      if (run.options.knows(name)) values.push_back(run.options.comparable(name));
    }
    if (std::ranges::count(values, values[0]) < std::ssize(values)) {
      compared.differing.push_back(name);
    } else if (!std::holds_alternative<std::monostate>(values[0])) {
      compared.shared.emplace_back(name, values[0]);
    }
  }
  return compared;
}

}  // namespace simclr
