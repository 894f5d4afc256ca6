// The built-in images. Besides its class's shape, each has traits that outlast a crop and a change
// of colour, and so give a contrastive loss something to learn at once: the direction, pitch and
// form of two textures.
#include <Random123/philox.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "io/dataset/dataset.h"

namespace simclr {
namespace {

constexpr float kTurn = 2 * std::numbers::pi_v<float>;
constexpr std::array kShapeNames{"disc", "square", "triangle", "ring", "cross", "bars"};
constexpr int64_t kShapes = kShapeNames.size();

// Whether a point, in radii from the centre, lies in the shape.
bool inside(int64_t shape, float x, float y) {
  const float distance = std::hypot(x, y);
  const float box = std::max(std::abs(x), std::abs(y));
  switch (shape) {
    case 0:
      return distance < 1;
    case 1:
      return box < 0.85F;
    case 2:
      return y < 0.8F && std::abs(x) < 0.6F * (y + 1);
    case 3:
      return distance < 1 && distance > 0.55F;
    case 4:
      return box < 1 && std::min(std::abs(x), std::abs(y)) < 0.3F;
    default:
      return box < 1 && std::abs(y) > 0.35F;
  }
}

class RandomStream {
 public:
  explicit RandomStream(int64_t index) : index_(index) {}

  float uniform(float low, float high) {
    const uint64_t bits = r123::Philox2x64()({{index_, counter_++}}, {{0x696d61676573}})[0];
    return low + (high - low) * static_cast<float>(bits >> 40) * 0x1p-24F;
  }

 private:
  uint64_t index_;
  uint64_t counter_ = 0;
};

// Stripes or checks between a dark and a light colour.
class Texture {
 public:
  explicit Texture(RandomStream& random) {
    const float angle = random.uniform(0, kTurn);
    const float frequency = kTurn * random.uniform(2, 8);
    along_x_ = frequency * std::cos(angle);
    along_y_ = frequency * std::sin(angle);
    checks_ = random.uniform(0, 1) < 0.4F;
    const float contrast = random.uniform(0.1F, 0.6F);
    for (int channel = 0; channel < 3; ++channel) {
      dark_[channel] = random.uniform(0, 1 - contrast);
      light_[channel] = dark_[channel] + contrast * random.uniform(0.5F, 1);
    }
  }

  void paint(float x, float y, std::byte* pixel) const {
    float wave = std::sin(along_x_ * x + along_y_ * y);
    if (checks_) wave *= std::sin(along_x_ * y - along_y_ * x);
    const float blend = std::clamp(0.5F + wave, 0.0F, 1.0F);
    for (int channel = 0; channel < 3; ++channel) {
      const float value = dark_[channel] + blend * (light_[channel] - dark_[channel]);
      pixel[channel] = static_cast<std::byte>(std::lrint(255 * value));
    }
  }

 private:
  float along_x_;
  float along_y_;
  bool checks_;
  std::array<float, 3> dark_;
  std::array<float, 3> light_;
};

class GeneratedImages : public ImageSource {
 public:
  using ImageSource::ImageSource;

  void read(int64_t index, Image& image) const override {
    image.resize(format());
    RandomStream random(index);
    const Texture ground(random);
    const Texture figure(random);
    const float centre_x = random.uniform(0.4F, 0.6F);
    const float centre_y = random.uniform(0.4F, 0.6F);
    const float radius = random.uniform(0.28F, 0.4F);
    const int side = format().width;
    for (int row = 0; row < side; ++row) {
      for (int column = 0; column < side; ++column) {
        const float x = (column + 0.5F) / side;
        const float y = (row + 0.5F) / side;
        const bool covered =
            inside(index % kShapes, (x - centre_x) / radius, (y - centre_y) / radius);
        (covered ? figure : ground).paint(x, y, &image.pixels[3 * (row * side + column)]);
      }
    }
  }
};

}  // namespace

Dataset generated_dataset(int64_t count, int size) {
  Labels labels{.values = std::vector<int32_t>(count),
                .class_names = {kShapeNames.begin(), kShapeNames.end()}};
  for (int64_t i = 0; i < count; ++i) labels.values[i] = static_cast<int32_t>(i % kShapes);
  const ImageFormat format{size, size};
  DatasetSpec spec{.origin = "built-in generated images", .labels = std::move(labels)};
  spec.pixels.format = format;
  return {std::make_shared<GeneratedImages>(count, format), std::move(spec)};
}

}  // namespace simclr
