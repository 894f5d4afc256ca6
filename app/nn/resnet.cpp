#include "app/nn/resnet.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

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
  ResNet(ParameterStore& store, const ResNetDepth& depth, int width, Stem stem)
      : bottleneck_(depth.bottleneck),
        pools_(stem != Stem::kCifar),
        width_(width),
        channels_(width) {
    ParamSpec first = conv_weight("conv1", width, 3, pools_ ? 7 : 3);
    first.stored_inputs = kViewChannels;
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

  int64_t largest_activation(int view_size) const override {
    const int64_t side = pools_ ? (view_size + 1) / 2 : view_size;
    return side * side * width_ * (bottleneck_ && !pools_ ? 4 : 1);
  }

  Tensor plan(Memory& memory, const Tensor& views, Mode mode) override {
    mode_ = mode;
    mode == Mode::kTraining ? plan_own_buffers(memory, views) : plan_shared_buffers(memory, views);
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
                                            context.used(last.out())});
    for (size_t i = blocks_.size(); i-- > 0;) {
      blocks_[i].backward(context);
      ready(blocks_[i].first_weight());
      if (i == 0) break;
      if (mode_ == Mode::kCheckpointing) blocks_[i - 1].recompute(context);
      blocks_[i].input_gradient(context, blocks_[i - 1].relu_backward(context));
    }
  }

  void fold(Weights& weights) const override {
    for (const ConvBlock& block : blocks_) block.fold(weights);
  }

 private:
  // As in torchvision, a bottleneck strides in its 3x3 convolution.
  void add_block(ParameterStore& store, const std::string& name, int width, int stride) {
    const int inputs = channels_;
    std::vector<ConvBn> layers;
    const auto add_layer = [&](int filters, int size, int layer_stride) {
      const size_t number = layers.size() + 1;
      layers.emplace_back(
          store, conv_weight(fmt::format("{}.conv{}", name, number), filters, channels_, size),
          fmt::format("{}.bn{}", name, number), layer_stride);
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

  // `allocate` takes the block's index, and then the arguments of a ConvBlock::Allocate.
  template <class Allocate>
  void plan_blocks(Memory& memory, Tensor x, const Allocate& allocate) {
    for (size_t i = 0; i < blocks_.size(); ++i)
      x = blocks_[i].plan(memory, x, mode_, std::bind_front(allocate, i));
  }

  // The gradient under the stem's pool lives only after all later blocks have finished, so that one
  // tensor shares a buffer: with the first of their last tensors that fits, or else with the input
  // gradients of all their fused layers.
  void plan_own_buffers(Memory& memory, const Tensor& views) {
    Tensor spare;
    Tensor fused_gradient;
    plan_blocks(memory, views, [&](size_t block, ConvBlock::Role role, Shape shape) {
      if (role == ConvBlock::kLastRaw && shape.elements() <= spare.shape.elements())
        return std::exchange(spare, {}).reshaped(shape);
      if (role == ConvBlock::kFusedGradient) {
        if (!fused_gradient) fused_gradient = std::exchange(spare, {});
        if (shape.elements() > fused_gradient.shape.elements())
          fused_gradient = memory.tensor(Use::kActivations, shape);
        return fused_gradient.reshaped(shape);
      }
      const Tensor tensor = memory.tensor(Use::kActivations, shape);
      if (block == 0 && role == ConvBlock::kSideRaw) spare = tensor;
      return tensor;
    });
  }

  // All blocks share a buffer for each role, but neighbours need two for one role: in inference
  // for their outputs, and otherwise for kFirstRaw, which a block still needs while the block
  // before it recomputes. Activation checkpointing keeps every block's output.
  void plan_shared_buffers(Memory& memory, const Tensor& views) {
    const bool keeps_outputs = mode_ == Mode::kCheckpointing;
    const ConvBlock::Role doubled = keeps_outputs ? ConvBlock::kFirstRaw : ConvBlock::kOut;
    std::array<Tensor, ConvBlock::kOut + 2> buffers;
    const auto plan_on = [&](Memory& target) {
      plan_blocks(target, views, [&](size_t block, ConvBlock::Role role, Shape shape) {
        if (keeps_outputs && role == ConvBlock::kOut)
          return target.tensor(Use::kActivations, shape);
        Tensor& buffer = role == doubled && block % 2 == 1 ? buffers.back() : buffers[role];
        if (shape.elements() > buffer.shape.elements()) buffer.shape = shape;
        return buffer.reshaped(shape);
      });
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
  bool pools_;  // in its stem
  int width_;
  int channels_;  // of the last block
  std::vector<ConvBlock> blocks_;
  Mode mode_ = Mode::kTraining;
  Tensor features_;
};

}  // namespace

std::unique_ptr<Encoder> make_resnet(ParameterStore& store, const Architecture& architecture) {
  return std::make_unique<ResNet>(
      store, *std::ranges::find(kResNetDepths, architecture.name(), &ResNetDepth::name),
      architecture.width, architecture.stem);
}

}  // namespace simclr
