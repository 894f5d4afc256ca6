#include "io/dataset/infer/classes.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/dataset/labels/class_list.h"
#include "io/dataset/labels/written_labels.h"
#include "io/util/limits.h"
#include "io/util/sorted.h"
#include "io/util/text.h"

namespace simclr {
namespace {

using Names = std::vector<std::string>;
using Numbers = std::vector<int64_t>;

constexpr int64_t kMostEmptyClasses = 1000;

bool starts_with(const Names& names, const Names& start) {
  return start.size() <= names.size() && std::equal(start.begin(), start.end(), names.begin());
}

// Nothing unless all are numbers.
Numbers as_numbers(const Names& names) {
  Numbers numbers;
  for (const std::string& name : names) {
    const std::optional<int64_t> number = whole_number(name);
    if (!number) return {};
    numbers.push_back(*number);
  }
  return numbers;
}

// Whether they are only "0", "1", "2" and so on, from 0 or 1, as in a packed file.
bool only_count(const Names& names) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] != std::to_string(i + (names[0] == "1" ? 1 : 0))) return false;
  }
  return true;
}

Labels numbered(StoredLabels stored) {
  Names ignored;
  return number_classes(std::move(stored), ignored);
}

// Whether labels without names mean the classes of these names by value, as 3 means the folder
// 00003, and not by position.
bool go_by_value(const StoredLabels& bare, const Names& names) {
  const Numbers numbers = distinct(as_numbers(names));
  return !numbers.empty() && bare.names.empty() && !bare.values.empty() &&
         (std::ranges::max(bare.values) > std::ssize(names) ||
          std::ranges::all_of(bare.values,
                              [&](int64_t value) {
                                return value < 0 || std::ranges::binary_search(numbers, value);
                              }) ||
          !std::ranges::is_sorted(as_numbers(names)));
}

// The stored values that are classes, rising.
Numbers values_seen(const StoredLabels& stored) {
  Numbers seen = distinct(stored.values);
  seen.insert(seen.end(), stored.elsewhere.begin(), stored.elsewhere.end());
  seen = distinct(std::move(seen));
  std::erase(seen, StoredLabels::kMissing);
  if (seen != Numbers{-1, 1}) std::erase_if(seen, [](int64_t value) { return value < 0; });
  return seen;
}

// For each class of `numbers`, the position of the name that it stands for; nothing if they do not
// pair off. Folders are sorted as text (0, 1, 10, 2), so it is values that give the order.
Numbers pair_off(const Labels& numbers, const Names& names) {
  const Numbers values = as_numbers(numbers.class_names);
  const Numbers rising = distinct(values);
  if (values.empty() || rising.size() != values.size() || !as_numbers(names).empty()) return {};
  if (!numbers.class_numbers.empty()) {
    return numbers.class_numbers.back() + 1 == std::ssize(names) ? numbers.class_numbers
                                                                 : Numbers();
  }
  if (values.size() != names.size()) return {};
  // Such as class_10 and 10_owl.
  Names digits = names;
  for (std::string& name : digits)
    std::erase_if(name, [](char letter) { return !is_digit(letter); });
  const ClassList spelt(distinct(as_numbers(digits)) == rising ? digits : Names());
  const ClassList known(names);
  Numbers positions;
  for (const int64_t value : values) {
    const std::string name = std::to_string(value);
    positions.push_back(spelt.names().empty() ? position_in(rising, value) : spelt.find(name));
    if (known.find(name) != kNoLabel && known.find(name) != positions.back()) return {};
  }
  return positions;
}

}  // namespace

StoredLabels join_labels(std::vector<StoredLabels> shards, std::span<const int64_t> sizes) {
  if (shards.size() == 1) return std::move(shards.front());
  StoredLabels joined;
  bool labelled = false;
  bool agree = true;
  for (const StoredLabels& shard : shards) {
    labelled |= !shard.values.empty();
    if (starts_with(shard.names, joined.names)) joined.names = shard.names;
    agree &= starts_with(joined.names, shard.names);
  }
  if (!labelled) return {};
  const auto by_value = [&](const StoredLabels& shard) { return go_by_value(shard, joined.names); };
  const auto by_position = [&](const StoredLabels& shard) {
    return shard.names.empty() && !shard.values.empty() && !by_value(shard);
  };
  if (!agree ||
      (std::ranges::any_of(shards, by_value) && std::ranges::none_of(shards, by_position))) {
    // Each shard numbers its own classes.
    std::vector<Labels> own;
    Names all = joined.names;
    for (StoredLabels& shard : shards) {
      own.push_back(numbered(std::move(shard)));
      if (!agree)
        all.insert(all.end(), own.back().class_names.begin(), own.back().class_names.end());
    }
    ClassList classes;
    for (const std::string& name : agree ? all : distinct(all)) classes.add(name);
    for (size_t i = 0; i < shards.size(); ++i) {
      shards[i] = {.values = classes.renumber(own[i], StoredLabels::kMissing)};
    }
    joined.names = classes.names();
  }
  for (size_t i = 0; i < shards.size(); ++i) {
    StoredLabels own = std::move(shards[i]);
    own.values.resize(sizes[i], StoredLabels::kMissing);
    joined.values.insert(joined.values.end(), own.values.begin(), own.values.end());
    joined.elsewhere.insert(joined.elsewhere.end(), own.elsewhere.begin(), own.elsewhere.end());
  }
  return joined;
}

Labels number_classes(StoredLabels stored, Names& notes) {
  Numbers classes = values_seen(stored);  // the stored value of each
  if (classes.empty() || stored.values.empty()) return {};
  const int64_t named = std::ssize(stored.names);
  Labels labels;
  int64_t first = classes.front();
  int64_t count = std::ssize(classes);  // of the labels that outputs can have
  if (first >= 0 && classes.back() < kMaxClasses) {
    first = named == 0 ? first == 1 : first >= 1 && classes.back() == named;
    count = std::max(classes.back() + 1 - first, named);
    if (count - std::ssize(classes) > kMostEmptyClasses &&
        (named != count || only_count(stored.names))) {
      for (const int64_t value : classes) labels.class_numbers.push_back(value - first);
    } else {
      classes.resize(count);
      for (int64_t i = 0; i < count; ++i) classes[i] = first + i;
    }
  }
  labels.values.reserve(stored.values.size());
  for (const int64_t value : stored.values) {
    labels.values.push_back(value < classes.front() ? kNoLabel : position_in(classes, value));
  }
  for (int32_t label = 0; label < std::ssize(classes); ++label) {
    labels.class_names.push_back(named == count
                                     ? std::move(stored.names[written_label(labels, label)])
                                     : std::to_string(classes[label]));
  }
  if (named != count && named > 0) {
    notes.push_back(fmt::format("The class names ({}) do not fit the labels, and are not used.",
                                listed(stored.names)));
  }
  if (const int64_t last = written_label(labels, std::ssize(classes) - 1);
      last != classes.back() || first != 0) {
    notes.push_back(
        fmt::format("Labels {} to {} are numbered 0 to {}.", first, classes.back(), last));
  }
  return labels;
}

StoredLabels numbered_like(StoredLabels own, const StoredLabels& training) {
  const Labels known = numbered(training);
  if (known.values.empty() || own.values.empty()) return own;
  ClassList classes(known.class_names);
  if (own.names.empty() && !go_by_value(own, training.names)) {
    // Mostly it is enough to know of the training split's numbers.
    StoredLabels widened = own;
    const Numbers seen = values_seen(training);
    widened.elsewhere.insert(widened.elsewhere.end(), seen.begin(), seen.end());
    if (!training.names.empty()) return widened;
    const Labels wide = numbered(widened);
    const int32_t last = std::ssize(known.class_names) - 1;
    const int32_t there = ClassList(wide.class_names).find(known.class_names[last]);
    if (there != kNoLabel && written_label(wide, there) == written_label(known, last))
      return widened;
  }
  const Labels labels = numbered(own);
  const auto is_known = [&](const std::string& name) { return classes.find(name) != kNoLabel; };
  // Names and numbers are left to match_classes(), which warns.
  if (!own.names.empty() && std::ranges::none_of(labels.class_names, is_known) &&
      as_numbers(labels.class_names).empty() != as_numbers(known.class_names).empty()) {
    return own;
  }
  return {.values = classes.renumber(labels, StoredLabels::kMissing), .names = classes.names()};
}

std::optional<MatchedClasses> match_classes(const Labels& train, const Labels& test) {
  if (train.class_names == test.class_names) return MatchedClasses{test};
  Labels ours{.class_names = train.class_names, .class_numbers = train.class_numbers};
  Labels theirs = test;
  std::string doubt;
  for (const auto& [numbers, named] : {std::pair(&ours, &theirs), std::pair(&theirs, &ours)}) {
    const Numbers positions = pair_off(*numbers, named->class_names);
    if (positions.empty()) continue;
    doubt = fmt::format(
        "one has names and the other numbers, which are matched by position: {} is '{}'",
        numbers->class_names.back(), named->class_names[positions.back()]);
    for (size_t i = 0; i < positions.size(); ++i) {
      numbers->class_names[i] = named->class_names[positions[i]];
    }
  }
  ClassList classes(ours.class_names);
  const auto is_known = [&](const std::string& name) { return classes.find(name) != kNoLabel; };
  if (std::ranges::none_of(theirs.class_names, is_known)) return std::nullopt;
  return MatchedClasses{
      {.values = classes.renumber(theirs, kNoLabel), .class_names = classes.names()}, doubt};
}

}  // namespace simclr
