// From labels as they are stored to classes numbered from 0.
#pragma once

#include <span>

#include "io/dataset/labels/labels.h"

namespace simclr {

// Those of several shards, which have `sizes` images.
StoredLabels join_labels(std::vector<StoredLabels> shards, std::span<const int64_t> sizes);

// Notes what was done to the numbers, if anything. Unused numbers are empty classes while they are
// few or have names.
Labels number_classes(StoredLabels stored, std::vector<std::string>& notes);

// The labels of a held-out split that is kept in another file, such that number_classes() gives the
// training split's classes the same numbers there. Classes that only it has come last.
StoredLabels numbered_like(StoredLabels own, const StoredLabels& training);

struct MatchedClasses {
  Labels labels;      // in the training set's numbering, followed by the classes that it lacks
  std::string doubt;  // for a warning, if names were matched to numbers
};

// Classes go by name, and numbers by value in any spelling. Names are matched to as many numbers by
// position. Nothing if the two have no class in common.
std::optional<MatchedClasses> match_classes(const Labels& train, const Labels& test);

}  // namespace simclr
