#include "io/dataset/labels/labels.h"

#include <cmath>

#include "io/dataset/labels/numbers.h"
#include "io/util/sorted.h"

namespace simclr {

std::optional<int64_t> whole_number(std::string_view text) {
  const std::optional<SpeltNumber> number = parse_number(text);
  // A lone "1,000" is as likely a thousand as one.
  return number && (!number->may_be_thousands || number->mark != ',') ? number->whole
                                                                      : std::nullopt;
}

std::optional<int64_t> whole_number(double value) {
  if (std::isnan(value)) return StoredLabels::kMissing;
  if (std::abs(value) > 0x1p53 || value != std::floor(value)) return std::nullopt;
  return static_cast<int64_t>(value);
}

StoredLabels labels_from_text(const std::vector<std::string>& texts, int64_t count) {
  StoredLabels labels;
  const bool numbers = std::all_of(texts.begin(), texts.end(), [](const std::string& text) {
    return text.empty() || whole_number(text);
  });
  if (!numbers) {
    labels.names = distinct(texts);
    std::erase(labels.names, "");
  }
  for (const std::string& text : texts) {
    const int64_t value = text.empty() ? StoredLabels::kMissing
                          : numbers    ? whole_number(text).value_or(0)
                                       : position_in(labels.names, text);
    (std::ssize(labels.values) < count ? labels.values : labels.elsewhere).push_back(value);
  }
  return labels;
}

}  // namespace simclr
