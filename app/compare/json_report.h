#pragma once

#include "app/compare/neighbours.h"

namespace simclr {

// What --json prints, as one line of ASCII. docs/compare.md lists its keys.
std::string comparison_json(std::span<const RecordedRun> runs, const Neighbours& neighbours);

}  // namespace simclr
