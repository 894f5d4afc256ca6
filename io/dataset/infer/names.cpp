#include "io/dataset/infer/names.h"

#include <algorithm>
#include <map>
#include <set>

namespace simclr {
namespace {

bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_lower(char letter) { return (letter >= 'a' && letter <= 'z') || (letter & 0x80) != 0; }

std::string_view split_of_word(std::string_view word) {
  if (is_among(word, {"train", "training", "trainset"})) return "train";
  if (is_among(word, {"val", "valid", "validation", "dev"})) return "val";
  if (is_among(word, {"test", "testing", "testset"})) return "test";
  if (is_among(word, {"unlabeled", "unlabelled"})) return "unlabeled";
  return word == "extra" ? "extra" : "";
}

// Takes "xtrain" and "testlabels" apart.
void separate_splits(std::vector<std::string>& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string word = words[i];
    for (size_t cut = 1; cut < word.size() && word.size() < 24; ++cut) {
      const std::string_view head = std::string_view(word).substr(0, cut);
      const std::string_view tail = std::string_view(word).substr(cut);
      if ((!split_of_word(head).empty() && role_of_word(tail) != ArrayRole::kNone) ||
          (!split_of_word(tail).empty() && role_of_word(head) != ArrayRole::kNone)) {
        words[i] = head;
        words.emplace_back(tail);
        break;
      }
    }
  }
}

NameHints hints_of_component(std::string_view name) {
  const std::vector<std::string> words = words_of(name);
  NameHints hints{.plain = true};
  if (lower_case(name).starts_with("t10k")) hints.split = "test";
  if (lower_case(name).starts_with("data_batch_") && name.ends_with(".bin")) hints.split = "train";
  const auto has = [&words](ArrayRole role) {
    return std::any_of(words.begin(), words.end(),
                       [role](const std::string& word) { return role_of_word(word) == role; });
  };
  for (const std::string& word : words) {
    const std::string_view split = split_of_word(word);
    if (!split.empty()) hints.split = split;
    if (split.empty() && role_of_word(word) == ArrayRole::kNone && word != "set")
      hints.plain = false;
  }
  const bool lists_classes = std::find(words.begin(), words.end(), "list") != words.end() ||
                             lower_case(name) == "classnames";
  if (has(ArrayRole::kOtherData)) {
    hints.role = ArrayRole::kOtherData;
  } else if (lists_classes || (has(ArrayRole::kLabels) && has(ArrayRole::kImageNames))) {
    hints.role = ArrayRole::kClassNames;
  } else if (has(ArrayRole::kLabels)) {
    hints.role = ArrayRole::kLabels;
  } else if (has(ArrayRole::kImageNames)) {
    hints.role = ArrayRole::kImageNames;
  } else if (has(ArrayRole::kImages)) {
    hints.role = ArrayRole::kImages;
  }
  return hints;
}

}  // namespace

ArrayRole role_of_word(std::string_view word) {
  if (word.size() > 1 && word.ends_with('s') && word != "class" && word != "classes") {
    word.remove_suffix(1);
  }
  if (is_among(word, {"x", "image", "img", "im", "data", "input", "pixel", "picture", "photo",
                      "frame", "patche", "patch", "tile", "scan", "jpeg", "jpg", "png"})) {
    return ArrayRole::kImages;
  }
  if (is_among(word,
               {"y", "label", "lbl", "target", "class", "classes", "category", "categorie"})) {
    return ArrayRole::kLabels;
  }
  if (is_among(word, {"name", "filename", "fname", "file", "path"})) return ArrayRole::kImageNames;
  if (is_among(word, {"mask", "segmentation", "seg", "shape", "mean", "std", "bbox", "boxe"})) {
    return ArrayRole::kOtherData;
  }
  return ArrayRole::kNone;
}

NameHints hints_of(std::string_view path) {
  NameHints hints = hints_of_component(last_component(path));
  for (path = parent_of(path); !path.empty(); path = parent_of(path)) {
    const NameHints outer = hints_of_component(last_component(path));
    if (hints.split.empty()) hints.split = outer.split;
    // A group such as `class_3` holds images, but `labels` holds labels.
    if (hints.role == ArrayRole::kNone && outer.plain) hints.role = outer.role;
  }
  return hints;
}

std::string_view split_named(std::string_view part) {
  const std::string word = lower_case(part);
  return word == "t10k" ? "test" : split_of_word(word);
}

std::vector<std::string_view> splits_among(std::span<const std::string> names, bool strict) {
  std::vector<std::string_view> splits;
  std::vector<std::string> rests;
  std::map<std::string, std::set<std::string_view>> splits_of_rest;
  std::set<std::string_view> leading;
  for (const std::string& name : names) {
    const std::string_view split = splits.emplace_back(hints_of(name).split);
    std::string& rest = rests.emplace_back();
    if (split.empty()) continue;
    for (const std::string& word : words_of(name.starts_with("t10k") ? name.substr(4) : name)) {
      const bool says_more = split_of_word(word).empty() && !is_digit(word[0]) &&
                             role_of_word(word) != ArrayRole::kImages &&
                             !is_among(word, {"set", "split", "part", "shard", "batch", "of", "h",
                                              "hdf", "he", "mat", "npy", "npz", "bin", "gz"});
      if (says_more) rest += word;
    }
    splits_of_rest[rest].insert(split);
    if (split_of_word(words_of(name).front()) == split) leading.insert(split);
  }
  const std::vector<std::string_view> words = splits;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!rests[i].empty() && splits_of_rest[rests[i]].size() < 2) splits[i] = {};
  }
  const bool words_count =
      std::ranges::count(splits, "train") > 0 || (leading.contains("train") && leading.size() > 1);
  return words_count && !strict ? words : splits;
}

std::vector<std::string_view> splits_of_paths(std::span<const std::string> paths, bool strict) {
  std::vector<std::string> names;
  for (std::string_view path : paths) {
    while (!path.empty() && hints_of(last_component(path)).split.empty()) path = parent_of(path);
    names.emplace_back(last_component(path));
  }
  return splits_among(names, strict);
}

std::string with_split(std::string_view name, std::string_view word) {
  std::string own = name.starts_with("t10k") ? "t10k" : "";
  for (const std::string& each : words_of(name)) {
    if (!split_of_word(each).empty()) own = each;
  }
  if (own.empty()) return {};
  const size_t at = lower_case(name).rfind(own);
  std::string other = std::string(name).replace(at, own.size(), word);
  for (size_t i = 0; i < word.size(); ++i) {
    if (is_upper(name[at + std::min<size_t>(i, 1)])) other[at + i] += 'A' - 'a';
  }
  return other;
}

std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  char previous = ' ';
  for (const char letter : name) {
    if (is_digit(letter) || is_upper(letter) || is_lower(letter)) {
      const bool goes_on = is_digit(letter)   ? is_digit(previous)
                           : is_upper(letter) ? is_upper(previous)
                                              : is_upper(previous) || is_lower(previous);
      if (!goes_on) words.emplace_back();
      words.back() += lower_case({&letter, 1});
    }
    previous = letter;
  }
  separate_splits(words);
  return words;
}

}  // namespace simclr
