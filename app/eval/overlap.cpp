#include "app/eval/overlap.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "io/dataset/parallel_reader.h"
#include "io/image/resize.h"

namespace simclr {
namespace {

// Samples of 4,096 from a million images that the two sides share have 16 in common, on average.
constexpr int64_t kFewestCompared = 4096;
constexpr int64_t kMostCompared = 1 << 17;
constexpr int64_t kBytesCompared = int64_t{512} << 20;
constexpr int64_t kImagesPerRound = 512;

struct Digest {
  int64_t image = 0;
  uint64_t hash = 0;
  int64_t telling = 0;  // neither unreadable nor of one colour
};

// A packed copy may have been resized, and its source resized alike has the same pixels.
std::optional<ImageFormat> common_format(const Dataset& one, const Dataset& other) {
  if (one.format().bits != other.format().bits) return std::nullopt;
  std::optional<ImageFormat> format;
  for (const Dataset* data : {&one, &other}) {
    if (data->sizes_may_vary() || data->format().mixed_sizes()) continue;
    if (!format || data->format().bytes() < format->bytes()) format = data->format();
  }
  return format;
}

Digest digest_of(int64_t index, const Image& image, const std::optional<ImageFormat>& format) {
  std::span<const std::byte> pixels = image.pixels;
  std::vector<std::byte> resized;
  if (format && *format != image.format) {
    resized.resize(format->bytes());
    resize_crop(image, central_crop(image.format, *format), *format, format->width, resized);
    pixels = resized;
  }
  const std::string_view bytes(reinterpret_cast<const char*>(pixels.data()), pixels.size());
  return {index, std::hash<std::string_view>()(bytes),
          !bytes.starts_with(bytes.substr(image.format.channels * image.format.bits / 8))};
}

// Collective. By rising hash, on every rank.
std::vector<Digest> digests_of(const World& world, const ImageSelection& side,
                               const std::optional<ImageFormat>& format) {
  const int64_t bytes = side.dataset.format().bytes();
  std::vector<int64_t> images = choose_at_most(
      side.size(),
      std::clamp(bytes == 0 ? 0 : kBytesCompared / bytes, kFewestCompared, kMostCompared));
  for (int64_t& image : images) image = side[image];
  std::sort(images.begin(), images.end());

  ParallelReader reader(side.dataset);
  std::vector<Digest> own;
  const int64_t count = std::ssize(images);
  for (int64_t start = 0; start < count; start += kImagesPerRound * world.size()) {
    const int64_t first = std::min(start + kImagesPerRound * world.rank(), count);
    const auto round = std::span(images).subspan(first, std::min(kImagesPerRound, count - first));
    own.resize(own.size() + round.size());
    const std::span<Digest> out = std::span(own).last(round.size());
    world.sync_errors([&] {
      const Heartbeat::During reading(world.heartbeat(), Activity::kReadingData);
      // Unreadable images are reported when their features are wanted.
      reader.read(round, [&](int64_t position, int64_t used, const Image& image) {
        out[position] =
            used == round[position] ? digest_of(used, image, format) : Digest{round[position]};
      });
    });
  }
  std::vector<Digest> all;
  for (const std::vector<Digest>& part : world.all_gather(std::move(own)))
    all.insert(all.end(), part.begin(), part.end());
  std::ranges::sort(all, {},
                    [](const Digest& digest) { return std::pair(digest.hash, digest.image); });
  return all;
}

}  // namespace

void warn_of_overlap(const World& world, Console& console, const ImageSelection& training,
                     const ImageSelection& held_out) {
  const std::optional<ImageFormat> format = common_format(training.dataset, held_out.dataset);
  const std::vector<Digest> known = digests_of(world, training, format);
  const std::vector<Digest> asked = digests_of(world, held_out, format);
  const auto copies = [](const std::vector<Digest>& digests, const Digest& digest) {
    return std::ranges::equal_range(digests, digest.hash, {}, &Digest::hash).size();
  };
  // Blank images, and a placeholder that both sides have several times, are alike by nature. They
  // count only where they are most of a side.
  std::vector<int64_t> shared;
  std::vector<int64_t> commonplace;
  for (const Digest& digest : asked) {
    const size_t there = digest.hash == 0 ? 0 : copies(known, digest);
    if (there == 0) continue;
    const bool telling = digest.telling != 0 && (there == 1 || copies(asked, digest) == 1);
    (telling ? shared : commonplace).push_back(digest.image);
  }
  if (2 * (shared.size() + commonplace.size()) > asked.size())
    shared.insert(shared.end(), commonplace.begin(), commonplace.end());
  if (shared.empty()) return;

  const bool sampled = std::ssize(known) < training.size() || std::ssize(asked) < held_out.size();
  const int64_t example = std::ranges::min(shared);
  const std::string name = held_out.dataset.name(example);
  console.warn(fmt::format(
      "{} is not held out: {}{} of its {} images are also training images of {}, such as {}. "
      "Results on them are too good; use separate splits",
      held_out.option, sampled ? "a sample shows that at least " : "", shared.size(),
      held_out.size(), training.option, name.empty() ? fmt::format("image {}", example) : name));
}

}  // namespace simclr
