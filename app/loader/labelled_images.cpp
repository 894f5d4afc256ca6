#include "app/loader/labelled_images.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <sstream>

#include "io/dataset/labels/labels.h"
#include "io/util/file_system.h"
#include "io/util/permutation.h"

namespace simclr {
namespace {

LabelledImages parse_fold(const std::string& line, std::span<const int32_t> labels) {
  LabelledImages fold;
  std::vector<bool> seen(labels.size());
  std::istringstream words(line);
  for (std::string word; words >> word;) {
    const int64_t image = whole_number(word).value_or(-1);
    if (image < 0 || image >= std::ssize(labels) || labels[image] == kNoLabel) {
      throw InputError(fmt::format("'{:.20}' is not the index of a labelled image, from 0 to {}",
                                   word, labels.size() - 1));
    }
    if (seen[image]) throw InputError(fmt::format("image {} is there twice", image));
    seen[image] = true;
    fold.images.push_back(image);
    fold.labels.push_back(labels[image]);
  }
  return fold;
}

}  // namespace

LabelledImages LabelledImages::at(std::span<const int64_t> positions) const {
  LabelledImages part;
  for (const int64_t position : positions) {
    part.images.push_back(images[position]);
    part.labels.push_back(labels[position]);
  }
  return part;
}

bool LabelledImages::has_one_class() const {
  return !labels.empty() && std::ranges::count(labels, labels.front()) == size();
}

LabelledImages labelled_images(std::span<const int32_t> labels) {
  LabelledImages labelled;
  for (int64_t image = 0; image < std::ssize(labels); ++image) {
    if (labels[image] == kNoLabel) continue;
    labelled.images.push_back(image);
    labelled.labels.push_back(labels[image]);
  }
  return labelled;
}

LabelledImages all_images(const Dataset& dataset) {
  LabelledImages list{std::vector<int64_t>(dataset.size()), std::vector<int32_t>(dataset.size())};
  std::iota(list.images.begin(), list.images.end(), 0);
  return list;
}

std::vector<int64_t> choose_by_class(std::span<const int32_t> labels, uint64_t seed,
                                     const std::function<int64_t(int64_t)>& quota) {
  std::map<int32_t, int64_t> wanted;
  for (const int32_t label : labels) ++wanted[label];
  for (auto& [label, count] : wanted) count = quota(count);
  // No epoch of training has this order.
  const Permutation order(std::ssize(labels), seed, -1);
  std::vector<int64_t> chosen;
  for (int64_t i = 0; i < std::ssize(labels); ++i) {
    const int64_t position = order(i);
    if (wanted[labels[position]]-- > 0) chosen.push_back(position);
  }
  std::sort(chosen.begin(), chosen.end());
  return chosen;
}

std::vector<int64_t> choose_at_most(int64_t count, int64_t most) {
  const Permutation order(count, 0, -1);
  std::vector<int64_t> chosen(std::min(count, most));
  for (int64_t i = 0; i < std::ssize(chosen); ++i) chosen[i] = order(i);
  return chosen;
}

std::vector<LabelledImages> read_folds(const std::string& path, std::span<const int32_t> labels) {
  std::istringstream file;
  try {
    file.str(read_text(path));
  } catch (const std::system_error& error) {
    throw InputError(fmt::format("cannot read --folds {}: {}", path, error.code().message()));
  }
  std::vector<LabelledImages> folds;
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    try {
      LabelledImages fold = parse_fold(line, labels);
      if (fold.size() > 0) folds.push_back(std::move(fold));
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}, line {}: {}. Each line is a fold of --train-data", path,
                                   number, error.what()));
    }
  }
  if (folds.empty())
    throw InputError(fmt::format("--folds {} is empty; it needs a line of indices a fold", path));
  return folds;
}

}  // namespace simclr
