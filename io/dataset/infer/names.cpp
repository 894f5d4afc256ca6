#include "io/dataset/infer/names.h"

#include <algorithm>

namespace simclr {
namespace {

bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }

std::string_view split_of_word(std::string_view word) {
  if (is_among(word, {"train", "training", "trainset"})) return "train";
  if (is_among(word, {"val", "valid", "validation", "dev"})) return "val";
  if (is_among(word, {"test", "testing", "testset"})) return "test";
  if (is_among(word, {"unlabeled", "unlabelled"})) return "unlabeled";
  return word == "extra" ? "extra" : "";
}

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

Meaning meaning_of_component(std::string_view name) {
  const std::vector<std::string> words = words_of(name);
  Meaning meaning{.plain = true};
  if (lower_case(name).starts_with("t10k")) meaning.split = "test";
  const auto has = [&words](ArrayRole role) {
    return std::any_of(words.begin(), words.end(),
                       [role](const std::string& word) { return role_of_word(word) == role; });
  };
  for (const std::string& word : words) {
    const std::string_view split = split_of_word(word);
    if (!split.empty()) meaning.split = split;
    if (split.empty() && role_of_word(word) == ArrayRole::kNone && word != "set")
      meaning.plain = false;
  }
  const bool lists_classes = std::find(words.begin(), words.end(), "list") != words.end() ||
                             lower_case(name) == "classnames";
  if (has(ArrayRole::kOtherData)) {
    meaning.role = ArrayRole::kOtherData;
  } else if (lists_classes || (has(ArrayRole::kLabels) && has(ArrayRole::kImageNames))) {
    meaning.role = ArrayRole::kClassNames;
  } else if (has(ArrayRole::kLabels)) {
    meaning.role = ArrayRole::kLabels;
  } else if (has(ArrayRole::kImageNames)) {
    meaning.role = ArrayRole::kImageNames;
  } else if (has(ArrayRole::kImages)) {
    meaning.role = ArrayRole::kImages;
  }
  return meaning;
}

}  // namespace

Meaning meaning_of(std::string_view path) {
  Meaning meaning = meaning_of_component(last_component(path));
  for (path = parent_of(path); !path.empty(); path = parent_of(path)) {
    const Meaning outer = meaning_of_component(last_component(path));
    if (meaning.split.empty()) meaning.split = outer.split;
    // A group such as `class_3` holds images, but `labels` holds labels.
    if (meaning.role == ArrayRole::kNone && outer.plain) meaning.role = outer.role;
  }
  return meaning;
}

std::string_view split_named(std::string_view part) {
  const std::string word = lower_case(part);
  return word == "t10k" ? "test" : split_of_word(word);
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
