#include "app/train/run_tuning.h"

#include <fmt/format.h>

#include <set>
#include <utility>

#include "app/runtime/device_options.h"

namespace simclr {
namespace {

TuningTable parse_kept(const std::string& text) {
  return TuningTable::parse(text, "the checkpoint's tuning table, which --replace-tuning drops");
}

bool suits(const TuningTable& table, const Device& device) {
  return device.gpu && device.gpu->key.matches(table.key);
}

// What one rank makes of a table.
struct Applied {
  std::optional<std::string> other_device;
  std::optional<std::string> missing_rows;
  std::optional<std::string> unusable_rows;
  size_t convolutions = 0;
  size_t tuned = 0;
};

Applied apply_on_rank(const World& world, const Device& device, const TuningTable& table,
                      const Planner& planner, const TrainConfig& config) {
  const std::string rank = world.size() == 1 ? "this job" : fmt::format("rank {}", world.rank());
  if (!suits(table, device)) {
    return {.other_device = fmt::format(
                "the tuning table is for {}, but {} runs on {}, so it uses the default kernels",
                table.key.describe(), rank, device.gpu ? device.gpu->key.describe() : "the CPU")};
  }
  std::set<cuda::ConvProblem> problems;
  for (const auto& [workload, calls] : planner.plan(config).convolutions)
    problems.insert(workload.problem);
  TuningRows rows;
  std::vector<cuda::ConvProblem> missing;
  for (const cuda::ConvProblem& problem : problems) {
    if (const auto row = table.rows.find(problem); row != table.rows.end()) {
      rows.insert(*row);
    } else {
      missing.push_back(problem);
    }
  }
  const std::vector<std::string> refusals = device.gpu->use_rows(rows);
  Applied applied{.convolutions = problems.size(), .tuned = rows.size() - refusals.size()};
  if (!missing.empty()) {
    applied.missing_rows = fmt::format(
        "the tuning table has no row for {} of the {} convolutions of {}, such as the {}, so those "
        "use the default kernels. trainer tune needs this job's options, and --ranks {}",
        missing.size(), problems.size(), rank, describe_problem(missing.front()), world.size());
  }
  if (!refusals.empty()) {
    applied.unusable_rows =
        fmt::format("the default kernels replace {} of the tuning table, the first because {}",
                    counted(std::ssize(refusals), "row"), refusals.front());
  }
  return applied;
}

}  // namespace

GivenTuning::GivenTuning(Console& console, std::string path) : path_(std::move(path)) {
  if (path_.empty()) return;
  try {
    table_ = TuningTable::read(path_);
  } catch (const InputError& error) {
    error_ = error.what();
    return;
  }
  if (table_->was_edited) {
    console.warn(fmt::format(
        "{} does not match its checksum, so it was edited or damaged after trainer tune wrote it. "
        "It is read as it is now",
        path_));
  }
}

void GivenTuning::require() const {
  if (!error_.empty()) throw InputError(error_);
}

void GivenTuning::settle(Console& console, const Device& device, bool replaces,
                         Start& start) const {
  std::string& kept = start.state.tuning;
  const std::string given = table_ ? table_->to_text() : "";
  if (!kept.empty() && !replaces) {
    if (!error_.empty())
      return console.warn(error_ + ". The run goes on with the table in its checkpoint");
    if (!table_ || given == kept) return;
    if (suits(parse_kept(kept), device) || !suits(*table_, device)) {
      return console.warn(
          fmt::format("{} differs from the tuning table in the checkpoint. The run keeps its own, "
                      "so that it resumes exactly; --replace-tuning switches to the file",
                      path_));
    }
  }
  require();
  if (start.resumed && given != kept) {
    console.say(fmt::format("From here on the run uses {}, which can change its rounding.",
                            table_ ? "the tuning table " + path_ : "no tuning table"));
  }
  kept = given;
}

void apply_tuning(const World& world, Console& console, const Device& device,
                  const std::string& text, const Planner& planner, const TrainConfig& config) {
  if (text.empty()) return;
  TuningTable table;
  Applied applied;
  world.sync_errors([&] {
    table = parse_kept(text);
    applied = apply_on_rank(world, device, table, planner, config);
  });
  warn_once(world, console, applied.other_device);
  warn_once(world, console, applied.missing_rows);
  warn_once(world, console, applied.unusable_rows);
  if (applied.other_device) return;
  console.say(fmt::format("Tuning: {} of {} follow the table for {}", applied.tuned,
                          counted(static_cast<int64_t>(applied.convolutions), "convolution"),
                          table.key.describe()));
}

}  // namespace simclr
