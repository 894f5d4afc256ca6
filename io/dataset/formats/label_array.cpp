#include "io/dataset/formats/label_array.h"

#include <set>

#include "io/util/limits.h"

namespace simclr {
namespace {

std::optional<StoredLabels> read_one_hot(const Container& container, const ArrayInfo& array,
                                         OpenContext& context) {
  StoredLabels labels;
  const int64_t classes = array.row_elements();
  if (classes > kMaxClasses) return std::nullopt;
  const std::shared_ptr<const Rows> rows = container.open_rows(array, context);
  std::vector<std::byte> bytes;
  for (int64_t row = 0; row < array.rows(); ++row) {
    rows->read(row, bytes);
    int64_t hot = StoredLabels::kMissing;
    bool sound = true;
    with_numbers(bytes.data(), make_native(bytes, array.type), [&](auto load) {
      for (int64_t i = 0; i < classes; ++i) {
        if (load(i) == 0) continue;
        sound &= load(i) == 1 && hot == StoredLabels::kMissing;
        hot = i;
      }
    });
    if (!sound) return std::nullopt;
    labels.values.push_back(hot);
  }
  labels.elsewhere = {0, classes - 1};
  return labels;
}

std::optional<std::vector<int64_t>> read_whole_numbers(const Container& container,
                                                       const ArrayInfo& array,
                                                       OpenContext& context) {
  std::vector<int64_t> values;
  for (const double number : container.read_numbers(array, &context)) {
    const std::optional<int64_t> value = whole_number(number);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

}  // namespace

bool is_list_of(const ArrayInfo& array, int64_t count) {
  return (array.rows() == count && array.row_elements() == 1) ||
         (array.rows() == 1 && array.row_elements() == count && !array.type.variable);
}

std::optional<StoredLabels> read_label_array(const Container& container, const ArrayInfo& array,
                                             std::span<const ArrayInfo* const> other_splits,
                                             int64_t images, OpenContext& context) {
  if (!is_list_of(array, images)) return read_one_hot(container, array, context);
  std::optional<std::vector<int64_t>> values = read_whole_numbers(container, array, context);
  if (!values) return std::nullopt;
  std::set<int64_t> elsewhere;
  for (const ArrayInfo* other : other_splits) {
    if (const auto more = read_whole_numbers(container, *other, context)) {
      elsewhere.insert(more->begin(), more->end());
    }
  }
  return StoredLabels{.values = std::move(*values),
                      .elsewhere = {elsewhere.begin(), elsewhere.end()}};
}

}  // namespace simclr
