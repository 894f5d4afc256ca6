// Labels that are stored as text: numbers in any spelling, or the names of classes.
#pragma once

#include <functional>

#include "io/dataset/labels/labels.h"

namespace simclr {

// Whether the text is "?", "unknown" or another usual mark for a missing label.
bool says_no_label(std::string_view text);

// As labels_from_text(), for what people have typed. Among numbers, "?" and the like mean no label.
// Refuses fractions and a doubtful "1,000", at `place`(index), which is such as "line 4". Adds
// warnings of words among numbers, and of a class that seems spelt two ways. `other_labels` says
// how the user can choose others.
StoredLabels infer_text_labels(std::vector<std::string> texts, int64_t count,
                               const std::string& where,
                               const std::function<std::string(int64_t)>& place,
                               std::vector<std::string>& warnings,
                               std::string_view other_labels = "with :NAME after the file");

}  // namespace simclr
