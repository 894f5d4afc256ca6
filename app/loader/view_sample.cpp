#include "app/loader/view_sample.h"

#include <algorithm>
#include <numbers>

#include "kernels/widen.h"

namespace simclr {
namespace {

constexpr int kSheetColumns = 8;

int squares_per_view(int channels, bool rgb) { return rgb ? 1 : channels; }

// Four rows of eight, or eight rows of fewer.
int sheet_images(int squares) {
  return squares == 1 ? 32 : 8 * std::max(kSheetColumns / squares, 1);
}

}  // namespace

ViewSample sample_views(Backend& backend, const Dataset& dataset, const BatchSource& source,
                        ViewFormat format, int group) {
  Memory memory(backend);
  BatchLoader loader(memory, dataset, source);
  loader.start(0, 1);
  const Batch batch = loader.next();
  const int size = format.size = source.views[group].size;
  const int channels = dataset.format().channels;
  std::vector<AugmentParams> params(batch.params[group].size());
  const Tensor views = memory.tensor(
      Use::kInput, {static_cast<int>(params.size()), size, size, view_channels(channels)});
  backend.run(format.operation(batch.images, batch.kind, batch.params[group], views));
  const std::vector<float> padded = download_as_floats(backend, views);
  backend.download(std::as_writable_bytes(std::span(params)), std::as_bytes(batch.params[group]));

  ViewSample sample{.format = format,
                    .images = static_cast<int>(batch.indices.size()),
                    .views = source.views[group].count(),
                    .channels = channels,
                    .rgb = dataset.spec().pixels.rgb || batch.kind.rgb,
                    .indices = {batch.indices.begin(), batch.indices.end()},
                    .read_warnings = {batch.read_warnings.begin(), batch.read_warnings.end()}};
  sample.pixels.reserve(views.shape.pixels() * channels);
  for (int view = 0; view < sample.views; ++view) {
    for (int64_t image = 0; image < sample.images; ++image) {
      const int64_t number = image * sample.views + view;
      const float* pixel = &padded[number * size * size * views.shape.c];
      for (int i = 0; i < size * size; ++i, pixel += views.shape.c)
        sample.pixels.insert(sample.pixels.end(), pixel, pixel + channels);
      if (!batch.kind.rotates) continue;
      const auto [cosine, sine] = params[number].rotation;
      sample.angles.push_back(
          static_cast<float>(std::atan2(double{sine}, cosine) * 180 / std::numbers::pi));
    }
  }
  return sample;
}

ViewSample ViewSample::followed_by(const ViewSample& other) const {
  ViewSample both = *this;
  both.views += other.views;
  const int64_t side = other.format.size;
  for (int64_t view = 0; view < int64_t{other.views} * images; ++view) {
    for (int y = 0; y < format.size; ++y) {
      for (int x = 0; x < format.size; ++x) {
        for (int c = 0; c < channels; ++c) {
          const auto white = static_cast<float>((1 - format.mean[c]) / format.stddev[c]);
          both.pixels.push_back(y < side && x < side
                                    ? other.pixels[((view * side + y) * side + x) * channels + c]
                                    : white);
        }
      }
    }
  }
  return both;
}

int ContactSheet::most_images(const Dataset& dataset) {
  return sheet_images(squares_per_view(dataset.format().channels, dataset.spec().pixels.rgb));
}

ContactSheet::ContactSheet(const ViewSample& sample) {
  constexpr int kGap = 2;
  const int size = sample.format.size;
  const int channels = sample.channels;
  const int squares = squares_per_view(channels, sample.rgb);
  const int images = std::min(sample.images, sheet_images(squares));
  const int across = std::max(kSheetColumns / squares, 1);
  const int cell = size + kGap;
  const int band = sample.views * cell + 2 * kGap;
  width = std::min(images, across) * squares * cell + kGap;
  height = (images + across - 1) / across * band;
  pixels.assign(int64_t{height} * width * 3, 255);
  for (int view = 0; view < sample.views; ++view) {
    for (int image = 0; image < images; ++image) {
      const float* in =
          &sample.pixels[(int64_t{view} * sample.images + image) * size * size * channels];
      for (int y = 0; y < size; ++y) {
        const int64_t row = image / across * band + kGap + view * cell + y;
        uint8_t* out = &pixels[(row * width + kGap + image % across * squares * cell) * 3];
        for (int x = 0; x < size; ++x, out += 3) {
          for (int c = 0; c < channels; ++c) {
            const double value = *in++ * sample.format.stddev[c] + sample.format.mean[c];
            const auto level = static_cast<uint8_t>(std::lround(255 * std::clamp(value, 0.0, 1.0)));
            std::fill_n(out + (sample.rgb ? c : 3 * c * cell), sample.rgb ? 1 : 3, level);
          }
        }
      }
    }
  }
}

}  // namespace simclr
