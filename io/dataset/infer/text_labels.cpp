#include "io/dataset/infer/text_labels.h"

#include <map>

#include "io/dataset/labels/numbers.h"
#include "io/util/refuse.h"
#include "io/util/unicode.h"

namespace simclr {
namespace {

// Such as an image's attributes, or its box.
bool is_list_of_numbers(std::string_view text) {
  return text.find_first_not_of("0123456789+-. ") == text.npos && std::ranges::count(text, ' ') > 1;
}

// "Cat" beside "cat." is rarely two classes.
void warn_of_twins(const std::vector<std::string>& classes, const std::string& where,
                   std::vector<std::string>& warnings) {
  std::map<std::string, std::string> seen;
  for (const std::string& name : classes) {
    std::string key = folded(name);
    // A hyphen at either end is a sign, or part of a grade.
    if (key.size() > 2) std::replace(key.begin() + 1, key.end() - 1, '-', ' ');
    std::erase_if(key, [](char letter) { return letter == ' ' || letter == '.' || letter == '_'; });
    const auto [first, is_new] = seen.emplace(key, name);
    if (is_new) continue;
    return warnings.push_back(
        fmt::format("{}: '{}' and '{}' are read as two classes. If they are one, spell them alike.",
                    where, first->second, name));
  }
}

}  // namespace

bool says_no_label(std::string_view text) {
  return text.find_first_not_of("?-.") == text.npos ||
         is_among(lower_case(text), {"na", "n/a", "#n/a", "nan", "<na>", "null", "none", "unknown",
                                     "missing", "unlabeled", "unlabelled", "\u2013", "\u2014"});
}

StoredLabels infer_text_labels(std::vector<std::string> texts, int64_t count,
                               const std::string& where,
                               const std::function<std::string(int64_t)>& place,
                               std::vector<std::string>& warnings, std::string_view other_labels) {
  std::map<char, bool> is_decimal;  // by mark: some label shows that it does not mark thousands
  bool hundreds = false;
  int64_t numbers = 0;
  std::vector<int64_t> words;
  for (int64_t i = 0; i < std::ssize(texts); ++i) {
    const std::optional<SpeltNumber> number = parse_number(texts[i]);
    if (!number && !says_no_label(texts[i])) words.push_back(i);
    if (!number) continue;
    ++numbers;
    is_decimal[number->mark] |= !number->may_be_thousands;
    hundreds |= number->mark == 0 && number->whole >= 100;
  }
  std::map<int64_t, std::string> spellings;
  for (int64_t i = 0; i < std::ssize(texts); ++i) {
    const std::optional<SpeltNumber> number = parse_number(texts[i]);
    if (!number && !is_list_of_numbers(texts[i])) {
      if (numbers > 0 && words.empty()) texts[i].clear();
    } else if (number && number->may_be_thousands && !is_decimal[number->mark] &&
               (number->mark == ',' || hundreds)) {
      refuse(where,
             "{} has {}, whose '{}' may mark decimals or thousands. Write the labels without it.",
             place(i), texts[i], number->mark);
    } else if (!number || !number->whole) {
      refuse(where,
             "{} has {:.40}, which is not a class. Give whole numbers or names, or choose other "
             "labels {}.",
             place(i), texts[i], other_labels);
    } else {
      texts[i] = words.empty() ? std::to_string(*number->whole)
                               : spellings.emplace(*number->whole, texts[i]).first->second;
    }
  }
  StoredLabels labels = labels_from_text(texts, count);
  if (!words.empty() &&
      (numbers >= std::ssize(words) || 2 * spellings.size() > labels.names.size())) {
    warnings.push_back(fmt::format(
        "{}: {} has '{}' among numbers, so all labels are read as names, and numbered in sorted "
        "order. If it is not a class, correct it, or leave it empty for no label.",
        where, place(words[0]), texts[words[0]]));
  }
  warn_of_twins(labels.names, where, warnings);
  return labels;
}

}  // namespace simclr
