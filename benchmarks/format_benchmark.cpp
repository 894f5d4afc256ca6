// Times one core reading image files, for benchmarks/formats.py.
//
//   format_benchmark DATA
//
// Prints the sum of the first image's values. Then, for each line of its input, it reads every
// image twice, and prints the CPU seconds of each pass: for the stored values, and for those and
// their conversion to the trainer's pixels.
#include <fmt/format.h>

#include <cstdio>
#include <ctime>
#include <iostream>

#include "io/dataset/formats/shards.h"
#include "io/dataset/infer/open.h"

namespace simclr {
namespace {

template <typename Read>
double cpu_seconds(int64_t images, const Read& read) {
  const std::clock_t start = std::clock();
  for (int64_t index = 0; index < images; ++index) read(index);
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

double sum_of_values(const StoredImage& image) {
  const PixelLayout& layout = image.layout;
  double sum = 0;
  with_numbers(image.values.data(), image.type, [&](auto load) {
    for (int y = 0; y < layout.height; ++y) {
      for (int x = 0; x < layout.width; ++x) {
        for (int channel = 0; channel < layout.channels; ++channel)
          sum += load(layout.at(y, x, channel));
      }
    }
  });
  return sum;
}

void run(const std::string& path) {
  const Dataset dataset = open_dataset(path);
  const Peers alone;
  OpenContext context{alone};
  const StoredImagesPointer files = open_shards(dataset.spec().shards, context);
  StoredImage stored;
  Image image;
  read_stored(*files, 0, Detail::kPixels, stored);
  fmt::print("{}\n", sum_of_values(stored));
  for (std::string line; std::fflush(stdout) == 0 && std::getline(std::cin, line);) {
    const double decoding = cpu_seconds(dataset.size(), [&](int64_t index) {
      read_stored(*files, index, Detail::kPixels, stored);
    });
    const double converting =
        cpu_seconds(dataset.size(), [&](int64_t index) { dataset.read(index, image); });
    fmt::print("{} {}\n", decoding, converting);
  }
}

}  // namespace
}  // namespace simclr

int main(int count, char** arguments) {
  try {
    simclr::run(count == 2 ? arguments[1] : "");
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "format_benchmark: {}\n", error.what());
    return 1;
  }
}
