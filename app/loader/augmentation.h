// Samples random augmentation parameters, with the distributions of torchvision's transforms.
#pragma once

#include <array>
#include <vector>

#include "app/cli/channel_values.h"
#include "app/runtime/random_stream.h"
#include "io/image/image.h"
#include "kernels/ops/op.h"

namespace simclr {

inline constexpr int kLargestView = 2048;

// What the network takes: square views, normalised like this.
struct ViewFormat {
  int size = 0;
  ChannelValues mean{0};
  ChannelValues stddev{1};
  Resize resize = Resize::kCrop;  // outside training
  bool was_measured = false;      // the mean or the standard deviation, by this job

  // Gives each channel a mean and a standard deviation. Throws InputError.
  void fit(int channels) {
    mean.fit(channels, "--mean");
    stddev.fit(channels, "--std");
  }

  // The views may have another size.
  Augment operation(const Tensor& images, AugmentKind kind, std::span<const AugmentParams> params,
                    const Tensor& views) const;
};

enum class Rotate : uint8_t { kNone, kQuarter, kAny };
inline constexpr std::array<std::string_view, 3> kRotateNames = {"none", "quarter", "any"};

// Whether channels are jittered as colours, by factors of their own, or by common ones.
enum class JitterChannels : uint8_t { kAuto, kRgb, kSeparate, kShared };
inline constexpr std::array<std::string_view, 4> kJitterChannelsNames = {"auto", "rgb", "separate",
                                                                         "shared"};

struct AugmentConfig {
  double crop_min_scale = 0.08;
  double flip_probability = 0.5;
  double vertical_flip_probability = 0;
  Rotate rotate = Rotate::kNone;
  JitterChannels jitter_channels = JitterChannels::kAuto;  // which is RGB for three channels
  double jitter_probability = 0.8;
  double jitter_strength = 1;
  double gray_probability = 0.2;
  double blur_probability = 0.5;
  bool reduce_jpegs = false;  // the crop may come from a JPEG that is decoded at a reduced scale
  double crop_max_scale = 1;
  double saturation_share = 1;  // of the spread that brightness and contrast have
  double solarize_probability = 0;

  bool jitters_colours() const { return jitter_channels <= JitterChannels::kRgb; }
};

// Views of one size, which go through the network together. Every image gives one of each.
struct ViewGroup {
  int count() const { return static_cast<int>(views.size()); }

  int size = 0;
  std::vector<AugmentConfig> views;
};

// For an image of this size. The result's `image` is left for the caller.
AugmentParams sample_augment_params(const AugmentConfig& config, RandomStream random, int height,
                                    int width);
// The largest square in the middle, or else all of it, unchanged.
AugmentParams whole_image_params(Resize how, int height, int width);

// What these views of images with this many channels have in common.
AugmentKind kind_of(std::span<const ViewGroup> groups, int channels);

}  // namespace simclr
