#include "io/dataset/infer/row_sample.h"

#include "io/util/sample.h"
#include "io/util/sorted.h"

namespace simclr {
namespace {

constexpr int64_t kMostRows = 32;
constexpr int64_t kMostValues = int64_t{1} << 20;

std::vector<double> read_values(const Rows& rows, int64_t row, const ElementType& type) {
  std::vector<std::byte> bytes;
  rows.read(row, bytes);
  std::vector<double> values(bytes.size() / type.bytes);
  with_numbers(bytes.data(), make_native(bytes, type), [&](auto load) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = std::isfinite(load(i)) ? load(i) : 0;
  });
  return values;
}

}  // namespace

RowSample::RowSample(const Container& container, const ArrayInfo& array) {
  const Peers alone;
  OpenContext context{alone};
  const std::shared_ptr<const Rows> rows = container.open_rows(array, context);
  const int64_t count =
      std::clamp<int64_t>(kMostValues / std::max<int64_t>(array.row_elements(), 1), 1,
                          rows->bytes_a_seek() > 0 ? 2 : kMostRows);
  std::vector<std::vector<double>> neighbours;
  std::vector<double> all;
  for (const int64_t row : spread_sample(array.rows(), count)) {
    const int64_t next = row > 0 ? row - 1 : std::min<int64_t>(1, array.rows() - 1);
    neighbours.push_back(read_values(*rows, next, array.type));
    rows_.push_back(read_values(*rows, row, array.type));
    all.insert(all.end(), rows_.back().begin(), rows_.back().end());
  }
  std::sort(all.begin(), all.end());
  all.erase(std::unique(all.begin(), all.end()), all.end());
  distinct_values_ = std::ssize(all);
  // Ranks stand in for the values, so that a hot pixel or a no-data value weighs no more than
  // others.
  for (size_t row = 0; row < rows_.size(); ++row) {
    for (size_t i = 0; i < rows_[row].size(); ++i) {
      rows_[row][i] = position_in(all, rows_[row][i]);
      between_rows_ += std::abs(rows_[row][i] - position_in(all, neighbours[row][i])) /
                       rows_[row].size() / rows_.size();
    }
  }
}

double RowSample::at_line_ends(PixelLayout layout) const {
  layout.origin = layout.at(0, layout.width - 1, 0);
  layout.column_stride = layout.row_stride - layout.origin;
  layout.width = 2;
  --layout.height;
  return difference(layout);
}

double RowSample::difference(const PixelLayout& layout) const {
  double sum = 0;
  for (const std::vector<double>& row : rows_) {
    for (int y = 0; y < layout.height; ++y) {
      for (int x = 1; x < layout.width; ++x) {
        sum += std::abs(row[layout.at(y, x, 0)] - row[layout.at(y, x - 1, 0)]);
      }
    }
  }
  return sum / std::max<int64_t>(std::ssize(rows_) * layout.height * (layout.width - 1), 1);
}

}  // namespace simclr
