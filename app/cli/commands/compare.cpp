#include <fmt/format.h>

#include "app/cli/commands/command.h"
#include "app/cli/commands/output_file.h"
#include "app/compare/json_report.h"
#include "app/compare/markup.h"
#include "app/compare/page.h"
#include "app/compare/tables.h"
#include "app/runtime/watchdog.h"
#include "io/run/event_log.h"
#include "io/util/atomic_file.h"

namespace simclr {
namespace {

class CompareCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    options.group("Files");
    Option& runs = options.path("runs", last_path_, "RUN...", "Run folders, or folders of them");
    runs.required().is_positional = true;
    runs.parse = [this, store = runs.parse](const std::string& text) {
      store(text);
      paths_.push_back(last_path_);
    };
    options.path("out", out_, "F.html",
                 "Also write a self-contained page, with curves, sample views and nearest "
                 "neighbours");
    options.flag("json", json_, "Print the comparison as one JSON object instead of tables");
    wanted_.declare(options);
    stall_.declare(options);
  }

  ExitStatus run(const World& world, Console& console, const OptionSet& options) override {
    const Watchdog watchdog(world, stall_.seconds);
    if (json_) console.use_standard_error();
    world.sync_errors([&] {
      if (!world.is_root()) return;
      check_options(options);
      runs_ = read_runs(paths_);
      if (!out_.empty()) check_output_path(out_, {".html", ".htm"}, inputs(options));
      if (!json_) print_tables(console, runs_);
      for (const RecordedRun& run : runs_) {
        for (const std::string& note : run.notes) console.warn(printable(run.name + ": " + note));
      }
    });
    Neighbours neighbours;
    if (!out_.empty()) {
      if (!json_) console.say("");
      neighbours = find_neighbours(world, console, options, wanted_, runs_);
    }
    world.sync_errors([&] {
      if (!world.is_root()) return;
      if (!out_.empty()) write_page(console, neighbours);
      if (json_) console.result(comparison_json(runs_, neighbours));
    });
    return kFinished;
  }

 private:
  void check_options(const OptionSet& options) const {
    for (const Option& option : options.all()) {
      const bool is_for_page = !is_among(option.group, {"Files", "Machine"});
      if (is_for_page && options.given(option.name) && out_.empty())
        throw InputError(fmt::format("--{} is for the page, so it needs --out", option.name));
    }
    if (wanted_.sample == 1)
      throw InputError("--sample 1 leaves an image no neighbour; give at least 2, or 0 for none");
  }

  std::vector<std::string> inputs(const OptionSet& options) const {
    std::vector<std::string> paths = input_paths(options);
    for (const RecordedRun& run : runs_) {
      paths.insert(paths.end(), {run.folder.path(), run.folder.config(), run.folder.metrics()});
      for (const auto& file : event_files(run.folder.tensorboard())) paths.push_back(file);
      for (const char* name : {"data", "labels", "val-data", "val-labels", "init"})
        paths.push_back(run.options.text(name));
    }
    return paths;
  }

  void write_page(Console& console, const Neighbours& neighbours) const {
    const SampleViews views = SampleViews::read(runs_);
    for (const std::string& note : views.notes) console.warn(printable(note));
    for (const std::string& note : neighbours.notes) console.warn(printable(note));
    if (neighbours.dataset)
      check_not_read(out_, *neighbours.dataset, neighbours.source.spec, console);
    make_output_folder(out_);
    const std::string page = comparison_page(runs_, views, neighbours);
    write_atomically(out_, page);
    console.say(fmt::format("Wrote {}: {}", printable(out_), describe_bytes(page.size())));
  }

  std::vector<std::string> paths_;
  std::string last_path_;
  std::string out_;
  bool json_ = false;
  NeighbourOptions wanted_;
  StallTimeout stall_;
  std::vector<RecordedRun> runs_;  // on rank 0
};

}  // namespace

CommandEntry compare_command() {
  return {"compare", "Show the options that differ between runs, and each run's results",
          "  trainer compare runs/a runs/b\n"
          "  trainer compare runs --out runs.html\n"
          "  trainer compare copied-runs --data photos --out runs.html\n",
          make_command<CompareCommand>};
}

}  // namespace simclr
