#include "app/loader/normalization.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/dataset/parallel_reader.h"
#include "io/util/sample.h"

namespace simclr {
namespace {

constexpr double kLeastStddev = 1e-3;
constexpr int64_t kSampleValues = int64_t{1} << 27;
constexpr int64_t kFewestImages = 128;
constexpr int64_t kMostImages = 1024;

// Means of a channel's values in 0..1, and of their squares.
struct Moments {
  double first = 0;
  double second = 0;
};

// The sums are whole numbers, so every machine gets the same bits.
template <class Sample>
void measure(const Image& image, std::span<Moments> moments) {
  constexpr double kWhite = std::numeric_limits<Sample>::max();
  const int64_t pixels = int64_t{image.format.height} * image.format.width;
  const auto* sample = reinterpret_cast<const Sample*>(image.pixels.data());
  std::array<uint64_t, kMaxChannels> sums{};
  std::array<uint64_t, kMaxChannels> squares{};
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (size_t c = 0; c < moments.size(); ++c, ++sample) {
      sums[c] += *sample;
      squares[c] += uint64_t{*sample} * *sample;
    }
  }
  for (size_t c = 0; c < moments.size(); ++c)
    moments[c] = {sums[c] / kWhite / pixels, squares[c] / (kWhite * kWhite) / pixels};
}

// Each image counts alike, as it does in training.
std::vector<Moments> measure(const Dataset& dataset) {
  const ImageFormat& format = dataset.format();
  const std::vector<int64_t> indices = spread_sample(
      dataset.size(), format.mixed_sizes() ? kFewestImages
                                           : std::clamp(kSampleValues / format.samples(),
                                                        kFewestImages, kMostImages));
  const size_t channels = format.channels;
  std::vector<Moments> each(indices.size() * channels);
  // Unreadable images are reported when they are trained on.
  ParallelReader(dataset).read(indices, [&](int64_t position, int64_t, const Image& image) {
    const std::span own = std::span(each).subspan(position * channels, channels);
    format.bits == 8 ? measure<uint8_t>(image, own) : measure<uint16_t>(image, own);
  });
  std::vector<Moments> all(channels);
  for (size_t i = 0; i < each.size(); ++i) {
    all[i % channels].first += each[i].first / indices.size();
    all[i % channels].second += each[i].second / indices.size();
  }
  return all;
}

double to_six_places(double value) { return std::round(value * 1e6) / 1e6; }

}  // namespace

void declare_normalization(OptionSet& options, ViewFormat& format,
                           const std::string& default_text) {
  Option& mean = options.per_channel(
      "mean", format.mean, at_least(0, 1),
      "Mean for normalisation, subtracted from pixels after they are scaled to 0..1: a number for "
      "each channel, one for all, or auto to measure them");
  Option& stddev = options.per_channel(
      "std", format.stddev, at_least(kLeastStddev, 10),
      "Standard deviation that pixels are divided by, after --mean is subtracted; given like it");
  if (default_text.empty()) return;
  mean.by_default(default_text);
  stddev.by_default(default_text);
}

void settle_normalization(const World& world, const Dataset& dataset, ViewFormat& format) {
  world.sync_errors([&] {
    if (!world.is_root()) return;
    if (format.mean.is_auto() || format.stddev.is_auto()) {
      std::vector<double> means;
      std::vector<double> stddevs;
      for (const auto& [first, second] : measure(dataset)) {
        const double stddev = to_six_places(std::sqrt(std::max(second - first * first, 0.0)));
        means.push_back(to_six_places(first));
        // Dividing a constant channel would only magnify its jitter.
        stddevs.push_back(stddev == 0 ? 1 : std::max(stddev, kLeastStddev));
      }
      if (format.mean.is_auto()) format.mean = ChannelValues(means);
      if (format.stddev.is_auto()) format.stddev = ChannelValues(stddevs);
      format.was_measured = true;
    }
    format.fit(dataset.format().channels);
  });
  world.broadcast(format);
}

bool is_nearly_same(const ViewFormat& one, const ViewFormat& other) {
  const int channels = static_cast<int>(one.mean.values().size());
  bool same = channels == std::ssize(other.mean.values());
  for (int c = 0; same && c < channels; ++c) {
    same = std::max(std::abs(one.mean[c] - other.mean[c]),
                    std::abs(one.stddev[c] - other.stddev[c])) <= 0.05 * one.stddev[c];
  }
  return same;
}

}  // namespace simclr
