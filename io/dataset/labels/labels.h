// Labels as they are stored, and as classes numbered from 0.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace simclr {

inline constexpr int32_t kNoLabel = -1;

// The splits of one file or folder number their classes alike. Between unrelated files, where the
// same names occur in both, the names are what to go by.
struct Labels {
  std::vector<int32_t> values;           // one an image, from 0 or kNoLabel; empty without labels
  std::vector<std::string> class_names;  // one a class; the stored numbers where there are no names
  // One a class: the label that outputs give it. Empty where that is its position.
  std::vector<int64_t> class_numbers;
};

struct StoredLabels {
  static constexpr int64_t kMissing = std::numeric_limits<int64_t>::min();

  std::vector<int64_t> values;     // one an image; empty without labels
  std::vector<std::string> names;  // of the classes, if known
  // Those of the file's other splits, so that a split which lacks a class numbers the rest alike.
  std::vector<int64_t> elsewhere;
};

// "3" and "3.0" are whole numbers.
std::optional<int64_t> whole_number(std::string_view text);
std::optional<int64_t> whole_number(double value);

// Numbers if they all are; else classes in sorted order. An empty text is a missing label. Texts
// after the first `count` are from other splits.
StoredLabels labels_from_text(const std::vector<std::string>& texts, int64_t count);

}  // namespace simclr
