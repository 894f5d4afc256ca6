#include "app/nn/resnet.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "app/nn/conv_block.h"
#include "kernels/dry_run_backend.h"

namespace simclr {
namespace {

using Ending = ConvBlock::Ending;

// He's initialisation, by fan-out.
ParamSpec conv_weight(const std::string& module, int filters, int channels, int size) {
  const float stddev = std::sqrt(2.0F / static_cast<float>(filters * size * size));
  return {module + ".weight", {filters, channels, size, size}, {Init::kNormal, stddev}, true};
}

class ResNet final : public Encoder {
 public:
  ResNet(ParameterStore& store, const ResNetDepth& depth, int inputs, int width, Stem stem,
         bool zeroes_last_norms)
      : bottleneck_(depth.bottleneck),
        zeroes_last_norms_(zeroes_last_norms),
        pools_(stem != Stem::kCifar),
        width_(width),
        channels_(width) {
    ParamSpec first = conv_weight("conv1", width, inputs, pools_ ? 7 : 3);
    first.stored_inputs = view_channels(inputs);
    blocks_.emplace_back(std::vector{ConvBn(store, first, "bn1", pools_ ? 2 : 1)},
                         pools_ ? Ending::kMaxPool : Ending::kRelu);
    for (int stage = 0; stage < 4; ++stage) {
      for (int i = 0; i < depth.blocks[stage]; ++i) {
        add_block(store, fmt::format("layer{}.{}", stage + 1, i), width << stage,
                  stage > 0 && i == 0 ? 2 : 1);
      }
    }
  }

  int features() const override { return channels_; }

  void fuse_norms() override {
    for (ConvBlock& block : blocks_) block.fuse_norms();
  }

  void overlap_norms() override {
    overlaps_ = true;
    for (ConvBlock& block : blocks_) block.keep_activations();
  }

  int64_t largest_activation(int view_size) const override {
    const int64_t side = pools_ ? (view_size + 1) / 2 : view_size;
    return side * side * width_ * (bottleneck_ && !pools_ ? 4 : 1);
  }

  Tensor plan(Memory& memory, const Tensor& views, Mode mode) override {
    mode_ = mode;
    plan_blocks(memory, views);
    features_ = memory.tensor(Use::kActivations, {views.shape.n, 1, 1, channels_});
    return features_;
  }

  void forward(const Context& context) const override {
    for (const ConvBlock& block : blocks_) block.forward(context);
    context.backend.run(AveragePool{context.used(blocks_.back().out()), context.used(features_)});
  }

  void backward(const Context& context, const GradientsReady& ready) const override {
    const ConvBlock& last = blocks_.back();
    context.backend.run(AveragePoolBackward{context.used(features_), last.relu_backward(context),
                                            context.used(last.out_gradient())});
    Backlog backlog(context, overlaps_);
    for (size_t i = blocks_.size(); i-- > 0;) {
      blocks_[i].backward(context, backlog);
      backlog.add([&ready, first = blocks_[i].first_weight()] { ready(first); });
      if (i == 0) break;
      const ConvBlock& before = blocks_[i - 1];
      if (mode_ == Mode::kCheckpointing) before.recompute(context);
      blocks_[i].input_gradient(context, before.relu_backward(context), before.out_gradient());
    }
    backlog.flush();
  }

  void fold(Weights& weights) const override {
    for (const ConvBlock& block : blocks_) block.fold(weights);
  }

 private:
  // As in torchvision, a bottleneck strides in its 3x3 convolution.
  void add_block(ParameterStore& store, const std::string& name, int width, int stride) {
    store.begin_layer();
    const int inputs = channels_;
    std::vector<ConvBn> layers;
    const auto add_layer = [&](int filters, int size, int layer_stride) {
      const size_t number = layers.size() + 1;
      const bool starts_at_zero = zeroes_last_norms_ && number == (bottleneck_ ? 3 : 2);
      layers.emplace_back(
          store, conv_weight(fmt::format("{}.conv{}", name, number), filters, channels_, size),
          fmt::format("{}.bn{}", name, number), layer_stride, starts_at_zero ? 0 : 1);
      channels_ = filters;
    };
    if (bottleneck_) add_layer(width, 1, 1);
    add_layer(width, 3, stride);
    bottleneck_ ? add_layer(4 * width, 1, 1) : add_layer(width, 3, 1);
    if (stride == 1 && channels_ == inputs) {
      blocks_.emplace_back(std::move(layers), Ending::kAddInput);
    } else {
      blocks_.emplace_back(std::move(layers), Ending::kAddShortcut,
                           ConvBn(store, conv_weight(name + ".downsample.0", channels_, inputs, 1),
                                  name + ".downsample.1", stride));
    }
  }

  // How many buffers all blocks share for a role, taking turns; 0 if each has its own. With
  // activation checkpointing, a block still needs its kFirstRaw while the one before it recomputes.
  int shared_buffers(ConvBlock::Role role) const {
    if (role == ConvBlock::kInnerGradient) return 1;
    if (role == ConvBlock::kOutGradient) return 2;
    if (mode_ == Mode::kTraining) return 0;
    if (!has_backward(mode_)) return role == ConvBlock::kOut ? 2 : 1;
    if (role == ConvBlock::kOut) return 0;
    return role == ConvBlock::kFirstRaw ? 2 : 1;
  }

  void plan_blocks(Memory& memory, const Tensor& views) {
    std::array<Tensor, 2 * (ConvBlock::kOut + 1)> buffers;
    const auto plan_on = [&](Memory& target) {
      Tensor x = views;
      for (size_t i = 0; i < blocks_.size(); ++i) {
        x = blocks_[i].plan(target, x, mode_, [&](ConvBlock::Role role, Shape shape) {
          const int shared = shared_buffers(role);
          if (shared == 0) return target.tensor(Use::kActivations, shape);
          Tensor& buffer = buffers[2 * role + i % shared];
          if (shape.elements() > buffer.shape.elements()) buffer.shape = shape;
          return buffer.reshaped(shape);
        });
      }
    };
    // A dry run finds the largest tensor that each buffer has to hold.
    DryRunBackend dry_run(views.type);
    Memory nothing(dry_run);
    plan_on(nothing);
    for (Tensor& buffer : buffers) {
      if (buffer.shape.elements() > 0) buffer = memory.tensor(Use::kActivations, buffer.shape);
    }
    plan_on(memory);
  }

  bool bottleneck_;
  bool zeroes_last_norms_;
  bool pools_;  // in its stem
  int width_;
  int channels_;  // of the last block
  std::vector<ConvBlock> blocks_;
  bool overlaps_ = false;
  Mode mode_ = Mode::kTraining;
  Tensor features_;
};

}  // namespace

std::unique_ptr<Encoder> make_resnet(ParameterStore& store, const Architecture& architecture) {
  return std::make_unique<ResNet>(
      store, *std::ranges::find(kResNetDepths, architecture.name(), &ResNetDepth::name),
      architecture.channels, architecture.width, architecture.stem,
      architecture.zero_init_residual);
}

}  // namespace simclr
