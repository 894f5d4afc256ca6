#include "app/compare/tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "app/compare/markup.h"
#include "app/compare/metric_style.h"

namespace simclr {
namespace {

using CellOfRun = std::function<std::string(const RecordedRun&)>;
using CellOfSeries = std::string (*)(const RecordedRun&, const Series&);

void add_row(Table& table, std::span<const RecordedRun> runs, std::string_view title,
             const CellOfRun& cell) {
  TableRow row{std::string(title)};
  for (const RecordedRun& run : runs) row.cells.push_back(cell(run));
  if (std::ranges::count(row.cells, "") < std::ssize(runs)) table.push_back(std::move(row));
}

void add_metric_row(Table& table, std::span<const RecordedRun> runs, std::string_view title,
                    std::string_view key, CellOfSeries cell) {
  add_row(table, runs, title, [&](const RecordedRun& run) {
    const Series* series = run.log.find(key);
    return series == nullptr ? "" : cell(run, *series);
  });
}

std::string first_cell(const RecordedRun& /*run*/, const Series& series) {
  return MetricStyle::of(series.name).text(series.points.front().value);
}

std::string last_cell(const RecordedRun& /*run*/, const Series& series) {
  return MetricStyle::of(series.name).text(series.points.back().value);
}

std::string best_cell(const RecordedRun& /*run*/, const Series& series) {
  const std::optional<LoggedValue> best = series.highest();
  if (!best) return "NaN";
  return fmt::format("{} at step {}", MetricStyle::of(series.name).text(best->value), best->step);
}

std::string median_cell(const RecordedRun& /*run*/, const Series& series) {
  return MetricStyle::of(series.name).text(series.median().value_or(NAN));
}

std::string epoch_mean_cell(const RecordedRun& run, const Series& series) {
  const std::optional<double> mean = series.mean_from(run.log.epoch_start);
  return mean ? MetricStyle::of(series.name).text(*mean) : "";
}

struct ResultRow {
  std::string_view title;
  std::string_view key;
  CellOfSeries cell;
};

constexpr auto kResultRows = std::to_array<ResultRow>({
    {"k-NN accuracy, first", "knn_top1", first_cell},
    {"k-NN accuracy, last", "knn_top1", last_cell},
    {"k-NN accuracy, best", "knn_top1", best_cell},
    {"Effective rank, first", "effective_rank", first_cell},
    {"Effective rank, last", "effective_rank", last_cell},
    {"Loss, first", "loss", first_cell},
    {"Loss, last", "loss", last_cell},
    {"Loss, last epoch's mean", "loss", epoch_mean_cell},
    {"Top-1, last", "top1", last_cell},
    {"Top-1, last epoch's mean", "top1", epoch_mean_cell},
    {"Validation loss, last", "val_loss", last_cell},
    {"Validation top-1, last", "val_top1", last_cell},
    {"Images per second, median", "images_per_s", median_cell},
});

std::string out_of(int64_t done, int64_t total) {
  return total > 0 ? fmt::format("{} of {}", done, total) : std::to_string(done);
}

std::string state_of(const RecordedRun& run) {
  if (run.total_steps() > 0 && run.step >= run.total_steps()) return "finished";
  const Option::Value most = run.options.value("max-steps");
  if (most == Option::Value(run.step)) return "at --max-steps";
  if (run.epochs() == 0) return "unknown";
  if (run.total_steps() > 0 || run.log.epoch < run.epochs()) return "unfinished";
  // Without a checkpoint, a sparse log leaves the length of an epoch open.
  return run.step % run.epochs() == 0 ? "last epoch" : "unfinished";
}

// Runs with the same options may have started from other images, labels or weights.
void add_fingerprint_row(Table& table, std::span<const RecordedRun> runs, std::string_view title,
                         std::string Fingerprints::*part) {
  const auto cell = [part](const RecordedRun& run) { return run.fingerprints().*part; };
  std::set<std::string> seen;
  std::ranges::transform(runs, std::inserter(seen, seen.end()), cell);
  seen.erase("");
  if (seen.size() > 1) add_row(table, runs, title, cell);
}

int64_t epoch_of(const RecordedRun& run) {
  const int64_t length = run.steps_per_epoch;
  return length > 0 ? (run.step + length - 1) / length : run.log.epoch;
}

void print_table(Console& console, std::span<const RecordedRun> runs, std::string title,
                 Table table, int title_width) {
  constexpr int kLineWidth = 120;
  constexpr int kGap = 2;
  table.insert(table.begin(), {std::move(title)});
  for (const RecordedRun& run : runs) table[0].cells.push_back(run.name);
  std::vector<int> widths(runs.size());
  for (TableRow& row : table) {
    row.title = (&row == table.data() ? "" : "  ") + printable(row.title);
    title_width = std::max(title_width, display_width(row.title));
    for (size_t i = 0; i < runs.size(); ++i) {
      row.cells[i] = row.cells[i].empty() ? "-" : printable(row.cells[i]);
      widths[i] = std::max(widths[i], display_width(row.cells[i]));
    }
  }
  const auto padded = [](const std::string& text, int width) {
    return text + std::string(width + kGap - display_width(text), ' ');
  };
  for (size_t first = 0, end = 0; first < runs.size(); first = end) {
    int used = title_width + kGap + widths[end++];
    while (end < runs.size() && (used += kGap + widths[end]) <= kLineWidth) ++end;
    if (first > 0) console.result("\n");
    for (const TableRow& row : table) {
      std::string line = padded(row.title, title_width);
      for (size_t i = first; i + 1 < end; ++i) line += padded(row.cells[i], widths[i]);
      console.result(line + row.cells[end - 1] + '\n');
    }
  }
}

}  // namespace

Table option_table(std::span<const RecordedRun> runs, std::span<const std::string> names) {
  Table table;
  for (const std::string& name : names) {
    add_row(table, runs, "--" + name, [&](const RecordedRun& run) {
      return run.options.knows(name) ? to_text(run.options.comparable(name)) : "?";
    });
  }
  return table;
}

Table result_table(std::span<const RecordedRun> runs) {
  Table table;
  add_row(table, runs, "Objective",
          [](const RecordedRun& run) { return run.options.text("objective"); });
  add_fingerprint_row(table, runs, "Data fingerprint", &Fingerprints::data);
  add_fingerprint_row(table, runs, "Labels fingerprint", &Fingerprints::labels);
  add_fingerprint_row(table, runs, "Starting weights", &Fingerprints::weights);
  add_row(table, runs, "State", state_of);
  add_row(table, runs, "Epoch",
          [](const RecordedRun& run) { return out_of(epoch_of(run), run.epochs()); });
  add_row(table, runs, "Step",
          [](const RecordedRun& run) { return out_of(run.step, run.total_steps()); });
  for (const auto& [title, key, cell] : kResultRows) add_metric_row(table, runs, title, key, cell);
  return table;
}

Table other_metric_table(std::span<const RecordedRun> runs) {
  std::set<std::string_view> shown;
  for (const ResultRow& row : kResultRows) shown.insert(row.key);
  Table table;
  for (const RecordedRun& run : runs) {
    for (const Series& series : run.log.series) {
      if (shown.insert(series.name).second)
        add_metric_row(table, runs, series.name, series.name, last_cell);
    }
  }
  return table;
}

void print_tables(Console& console, std::span<const RecordedRun> runs) {
  constexpr int kTitleWidth = 27;
  if (const ComparedOptions names = compare_options(runs); !names.differing.empty()) {
    print_table(console, runs, "Options that differ", option_table(runs, names.differing),
                kTitleWidth);
    console.result("\n");
  } else if (std::ranges::count_if(
                 runs, [](const RecordedRun& run) { return !run.options.values.empty(); }) > 1) {
    console.result("No recorded option differs.\n\n");
  }
  print_table(console, runs, "Results", result_table(runs), kTitleWidth);
  if (Table others = other_metric_table(runs); !others.empty()) {
    console.result("\n");
    print_table(console, runs, "Other metrics, last", std::move(others), kTitleWidth);
  }
}

}  // namespace simclr
