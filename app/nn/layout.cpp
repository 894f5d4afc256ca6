#include "app/nn/layout.h"

#include <fmt/format.h>

namespace simclr {
namespace {

class Builder {
 public:
  explicit Builder(ModelLayout& layout) : layout_(layout) {}

  Slice vector(std::string name, Role role, int count, int fan_in = 0) {
    return add(
        {std::move(name), role, {count, 1, 1, 1}, {padded_channels(count), 1, 1, 1}, {}, fan_in});
  }

  ConvLayout conv(const std::string& name, Role role, Shape logical, int stride) {
    const bool reads_views = layout_.tensors.empty();
    const Shape stored{padded_channels(logical.n), logical.h, logical.w,
                       reads_views ? kViewChannels : padded_channels(logical.c)};
    const int fan_in = logical.h * logical.w * logical.c;
    return {stored, stride, add({name + ".weight", role, logical, stored, {}, fan_in})};
  }

  UnitLayout unit(const std::string& conv_name, const std::string& norm_name, Shape weights,
                  int stride, Role role = Role::kConvWeight) {
    return {conv(conv_name, role, weights, stride),
            vector(norm_name + ".weight", Role::kGamma, weights.n),
            vector(norm_name + ".bias", Role::kBeta, weights.n),
            vector(norm_name + ".running_mean", Role::kRunningMean, weights.n),
            vector(norm_name + ".running_var", Role::kRunningVariance, weights.n)};
  }

  // As in torchvision, a bottleneck strides in its 3x3 convolution.
  BlockLayout residual_block(const std::string& name, int in, int width, int stride) {
    BlockLayout block{.ending = Ending::kAddInput};
    int channels = in;
    const auto add_unit = [&](int filters, int size, int unit_stride) {
      const size_t number = block.units.size() + 1;
      block.units.push_back(unit(fmt::format("{}.conv{}", name, number),
                                 fmt::format("{}.bn{}", name, number),
                                 {filters, size, size, channels}, unit_stride));
      channels = filters;
    };
    if (has_bottlenecks(layout_.architecture.depth)) {
      add_unit(width, 1, 1);
      add_unit(width, 3, stride);
      add_unit(4 * width, 1, 1);
    } else {
      add_unit(width, 3, stride);
      add_unit(width, 3, 1);
    }
    if (stride != 1 || channels != in) {
      block.ending = Ending::kAddShortcut;
      block.shortcut =
          unit(name + ".downsample.0", name + ".downsample.1", {channels, 1, 1, in}, stride);
    }
    return block;
  }

 private:
  Slice add(TensorLayout tensor) {
    int64_t& end = tensor.is_running() ? layout_.running_count : layout_.weight_count;
    tensor.slice = {end, tensor.stored.elements()};
    end += tensor.slice.count;
    return layout_.tensors.emplace_back(std::move(tensor)).slice;
  }

  ModelLayout& layout_;
};

}  // namespace

ModelLayout::ModelLayout(const Architecture& architecture) : architecture(architecture) {
  Builder builder(*this);
  const int width = architecture.width;
  if (architecture.stem == Stem::kCifar) {
    encoder.push_back({{builder.unit("conv1", "bn1", {width, 3, 3, 3}, 1)}, Ending::kRelu});
  } else {
    encoder.push_back({{builder.unit("conv1", "bn1", {width, 7, 7, 3}, 2)}, Ending::kMaxPool});
  }
  int channels = width;
  for (int stage = 0; stage < 4; ++stage) {
    for (int i = 0; i < blocks_per_stage(architecture.depth)[stage]; ++i) {
      encoder.push_back(builder.residual_block(fmt::format("layer{}.{}", stage + 1, i), channels,
                                               width << stage, stage > 0 && i == 0 ? 2 : 1));
      channels = encoder.back().units.back().conv.stored.n;
    }
  }

  std::string last = "head";
  if (architecture.head == Head::kMlp) {
    hidden = {{builder.unit("head.0", "head.1", {architecture.hidden, 1, 1, channels}, 1,
                            Role::kLinearWeight)}};
    channels = architecture.hidden;
    last = "head.3";
  }
  projection =
      builder.conv(last, Role::kLinearWeight, {architecture.projection, 1, 1, channels}, 1);
  projection_bias =
      builder.vector(last + ".bias", Role::kLinearBias, architecture.projection, channels);
}

int64_t ModelLayout::parameter_count() const {
  int64_t count = 0;
  for (const TensorLayout& tensor : tensors)
    count += tensor.is_running() ? 0 : tensor.logical.elements();
  return count;
}

}  // namespace simclr
