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

struct NameHints {
  std::string_view split;  // "train", "val", "test", "unlabeled", "extra", or empty
  ArrayRole role = ArrayRole::kNone;
  bool plain = false;  // the last component says nothing else: `y_train`, but not `coarse_y`
};

// Of a path such as "/Train/X", "x_train" or "t10k-labels-idx1-ubyte", in any letter case. Later
// components count for more.
NameHints hints_of(std::string_view path);

// The split that a PART such as "validation" asks for; empty if it is not just a split's name.
std::string_view split_named(std::string_view part);

// The split that each of these neighbouring files, folders or groups is. A split's word alone does
// not make one, as `bullet_train` shows: the rest of the name must say nothing, or be that of
// another split, as in `seg_train` and `seg_test`. Unless `strict`, the word is enough beside such
// a training split, or where it leads both a training split's name and another's.
std::vector<std::string_view> splits_among(std::span<const std::string> names, bool strict);

// The same for paths, by the last component of each that has a split's word.
std::vector<std::string_view> splits_of_paths(std::span<const std::string> paths, bool strict);

// The name with `word` in place of its split's; empty if it has none.
std::string with_split(std::string_view name, std::string_view word);

ArrayRole role_of_word(std::string_view word);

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
