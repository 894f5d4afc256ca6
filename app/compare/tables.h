// The runs side by side, with a column each.
#pragma once

#include "app/cli/console.h"
#include "app/compare/recorded_run.h"

namespace simclr {

struct TableRow {
  std::string title;
  std::vector<std::string> cells;  // one per run; empty where it has no such value
};
using Table = std::vector<TableRow>;

Table option_table(std::span<const RecordedRun> runs, std::span<const std::string> names);
// Progress, and the figures that runs are judged by. A row that no run has is left out.
Table result_table(std::span<const RecordedRun> runs);
// The last value of every other metric.
Table other_metric_table(std::span<const RecordedRun> runs);

// All three. A table that is too wide is printed in parts.
void print_tables(Console& console, std::span<const RecordedRun> runs);

}  // namespace simclr
