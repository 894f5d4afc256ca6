// Resizes a ViT's square grid of position embeddings for views of another size.
#pragma once

#include "app/nn/device_parameters.h"
#include "app/nn/vit_config.h"

namespace simclr {

// Bicubic resizing is linear and treats both axes alike, so it is a matrix applied along each. Its
// gradient is then the same operation with the transposed matrix.
class PositionResizer {
 public:
  PositionResizer(Memory& memory, PositionResize how, int from, int to, int width);

  // Where forward() leaves the positions, and where backward() takes their gradient from.
  std::span<float> resized() const { return resized_; }

  void forward(Backend& backend, std::span<float> learned) const;
  void backward(Backend& backend, std::span<float> learned_gradient) const;

 private:
  void apply(Backend& backend, std::span<const float> weights, std::span<float> in, int from,
             std::span<float> out, int to) const;

  int from_;
  int to_;
  int width_;
  std::span<float> weights_;
  std::span<float> transposed_;
  std::span<float> halfway_;
  std::span<float> resized_;
};

// The same on the host, for a grid of [from, from, width]. One of the right size stays as it is.
std::vector<float> resized_positions(PositionResize how, std::span<const float> learned, int from,
                                     int to);

}  // namespace simclr
