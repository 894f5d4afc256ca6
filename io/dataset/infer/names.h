// What people mean by the names of their arrays, files, folders and columns.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/util/text.h"

namespace simclr {

enum class ArrayRole : uint8_t { kNone, kImages, kLabels, kClassNames, kImageNames, kOtherData };

struct Meaning {
  std::string_view split;  // "train", "val", "test", "unlabeled", "extra", or empty
  ArrayRole role = ArrayRole::kNone;
  bool plain = false;  // the last component says nothing else: `y_train`, but not `coarse_y`
};

// Of a path such as "/Train/X", "x_train" or "t10k-labels-idx1-ubyte", in any letter case. Later
// components count for more.
Meaning meaning_of(std::string_view path);

// The split that a PART such as "validation" asks for; empty if it is not just a split's name.
std::string_view split_named(std::string_view part);

// Lower-case runs of letters and of digits; "trainX_2" and "xtrain2" have three.
std::vector<std::string> words_of(std::string_view name);

// Keeps those that fit, unless none does.
template <typename T, typename Fits>
void prefer(std::vector<T>& candidates, const Fits& fits) {
  if (std::any_of(candidates.begin(), candidates.end(), fits)) {
    std::erase_if(candidates, [&fits](const T& candidate) { return !fits(candidate); });
  }
}

}  // namespace simclr
