#include "app/loader/view_sample.h"

#include <algorithm>

#include "kernels/widen.h"

namespace simclr {

ViewSample sample_views(Backend& backend, const Dataset& dataset, const BatchSource& source,
                        ViewFormat format, int group) {
  Memory memory(backend);
  BatchLoader loader(memory, dataset, source);
  loader.start(0, 1);
  const Batch batch = loader.next();
  const int size = format.size = source.views[group].size;
  const Tensor views = memory.tensor(
      Use::kInput, {static_cast<int>(batch.params[group].size()), size, size, kViewChannels});
  backend.run(format.operation(batch.images, batch.params[group], views));
  const std::vector<float> padded = download_as_floats(backend, views);

  ViewSample sample{format,
                    static_cast<int>(batch.indices.size()),
                    source.views[group].count(),
                    {},
                    {batch.indices.begin(), batch.indices.end()},
                    {batch.read_warnings.begin(), batch.read_warnings.end()}};
  sample.pixels.reserve(views.shape.pixels() * 3);
  for (int view = 0; view < sample.views; ++view) {
    for (int64_t image = 0; image < sample.images; ++image) {
      const float* pixel = &padded[(image * sample.views + view) * size * size * kViewChannels];
      for (int i = 0; i < size * size; ++i, pixel += kViewChannels)
        sample.pixels.insert(sample.pixels.end(), pixel, pixel + 3);
    }
  }
  return sample;
}

ContactSheet::ContactSheet(const ViewSample& sample) {
  constexpr int kColumns = 8;
  constexpr int kGap = 2;
  const int size = sample.format.size;
  const int images = std::min(sample.images, kContactSheetImages);
  const int cell = size + kGap;
  const int band = sample.views * cell + 2 * kGap;
  width = std::min(images, kColumns) * cell + kGap;
  height = (images + kColumns - 1) / kColumns * band;
  pixels.assign(int64_t{height} * width * 3, 255);
  for (int view = 0; view < sample.views; ++view) {
    for (int image = 0; image < images; ++image) {
      const float* in = &sample.pixels[(int64_t{view} * sample.images + image) * size * size * 3];
      for (int y = 0; y < size; ++y) {
        const int64_t row = image / kColumns * band + kGap + view * cell + y;
        uint8_t* out = &pixels[(row * width + kGap + image % kColumns * cell) * 3];
        for (int i = 0; i < 3 * size; ++i) {
          const double value = *in++ * sample.format.stddev[i % 3] + sample.format.mean[i % 3];
          out[i] = static_cast<uint8_t>(std::lround(255 * std::clamp(value, 0.0, 1.0)));
        }
      }
    }
  }
}

}  // namespace simclr
