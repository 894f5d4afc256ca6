#pragma once

#include "app/nn/projection_head.h"

namespace simclr {

// An encoder and its head, with the activations for views of one size. Networks of one architecture
// have equal stores, so they can run on the same DeviceParameters.
struct Network {
  explicit Network(const Architecture& architecture)
      : encoder(architecture.make_encoder(store)),
        head(store, encoder->features(), architecture),
        channels(architecture.channels) {}

  void plan(Memory& memory, int most_views, int view_size, Mode mode) {
    plan(memory,
         memory.tensor(Use::kInput, {most_views, view_size, view_size, view_channels(channels)}),
         mode);
  }
  // On views that it may share with another network.
  void plan(Memory& memory, const Tensor& input, Mode mode) {
    views = input;
    features = encoder->plan(memory, views, mode);
    head.plan(memory, features, mode);
  }

  ParameterStore store;
  std::unique_ptr<Encoder> encoder;
  ProjectionHead head;
  int channels;
  Tensor views;  // the caller fills this before a pass
  Tensor features;
};

inline ParameterStore parameters_of(const Architecture& architecture) {
  return Network(architecture).store;
}

}  // namespace simclr
