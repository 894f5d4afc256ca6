#include "io/dataset/formats/axes.h"

#include <algorithm>
#include <string>

namespace simclr {
namespace {

constexpr int64_t kSmallestSquareSide = 4;

std::string letters_of_an_image(std::string_view axes) {
  if (axes.starts_with("N(") && axes.ends_with(')')) return {axes.begin() + 2, axes.end() - 1};
  return std::string(axes.substr(axes.starts_with('N') ? 1 : 0));
}

}  // namespace

bool are_valid_axes(std::string_view axes) {
  std::string letters = letters_of_an_image(axes);
  std::sort(letters.begin(), letters.end());
  return letters == "HW" || letters == "CHW";
}

int rank_of_axes(std::string_view axes) { return axes.ends_with(')') ? 2 : std::ssize(axes); }

int64_t square_side(int64_t pixels) {
  const int64_t side = std::llround(std::sqrt(std::min<double>(pixels, 0x1p60)));
  return side >= kSmallestSquareSide && side * side == pixels ? side : 0;
}

PixelLayout layout_of(std::string_view axes, std::span<const int64_t> shape) {
  std::string letters = letters_of_an_image(axes);
  std::vector<int64_t> sizes(shape.begin(), shape.end());
  if (axes.ends_with(')') && shape.size() == 1) {
    const int64_t channels = letters.size() == 3 ? 3 : 1;
    const int64_t side = shape[0] % channels == 0 ? square_side(shape[0] / channels) : 0;
    if (side == 0) throw UnreadableImage("is not square");
    sizes.clear();
    for (const char letter : letters) sizes.push_back(letter == 'C' ? channels : side);
  }
  if (sizes.size() == 2) std::erase(letters, 'C');
  if (sizes.size() != letters.size()) throw UnreadableImage("does not have the axes " + letters);

  const auto size = [&](char letter) {
    return letters.find(letter) == std::string::npos ? 1 : sizes[letters.find(letter)];
  };
  PixelLayout layout = PixelLayout::interleaved(size('H'), size('W'), size('C'));
  int64_t stride = 1;
  for (size_t axis = sizes.size(); axis-- > 0; stride *= sizes[axis]) {
    (letters[axis] == 'H'   ? layout.row_stride
     : letters[axis] == 'W' ? layout.column_stride
                            : layout.channel_stride) = stride;
  }
  return layout;
}

}  // namespace simclr
