#include "app/nn/network.h"

#include <algorithm>
#include <utility>

#include "kernels/dry_run_backend.h"

namespace simclr {
namespace {

// A block still needs its kFirstRaw while the block before it recomputes, so neighbours take turns
// at two buffers for that part.
constexpr int kSharedBuffers = kInnerParts + 1;
int shared_buffer(size_t block, Inner part) {
  return part == Inner::kFirstRaw && block % 2 == 1 ? kInnerParts : static_cast<int>(part);
}

template <class MakeInner>
std::vector<ConvBlock> make_encoder(Memory& memory, const ModelLayout& layout, Tensor x,
                                    const MakeInner& make_inner) {
  std::vector<ConvBlock> blocks;
  for (const BlockLayout& block : layout.encoder) {
    const size_t index = blocks.size();
    x = blocks
            .emplace_back(memory, block, x,
                          [&](Inner part, Shape shape) {
                            return make_inner(shared_buffer(index, part), shape);
                          })
            .out();
  }
  return blocks;
}

// Every tensor has a buffer of its own, but for one. The gradient under the stem's pool lives only
// after all later blocks have finished, so it shares with the first of their last tensors that
// fits.
std::vector<ConvBlock> make_keeping_encoder(Memory& memory, const ModelLayout& layout,
                                            const Tensor& views) {
  bool awaits_pool = layout.encoder.front().ending == Ending::kMaxPool;
  Tensor spare;
  return make_encoder(memory, layout, views, [&](int buffer, Shape shape) {
    const auto part = static_cast<Inner>(buffer);
    if (part == Inner::kLastRaw && shape.elements() <= spare.shape.elements()) {
      return std::exchange(spare, {}).reshaped(shape);
    }
    const Tensor tensor = memory.tensor(Use::kActivations, shape);
    if (part == Inner::kSideRaw && std::exchange(awaits_pool, false)) spare = tensor;
    return tensor;
  });
}

std::vector<ConvBlock> make_recomputing_encoder(Memory& memory, const ModelLayout& layout,
                                                const Tensor& views) {
  // A rehearsal, without memory, finds the largest tensor that each buffer has to hold.
  std::array<Tensor, kSharedBuffers> buffers;
  const std::unique_ptr<Backend> tally = std::make_unique<DryRunBackend>(views.type);
  Memory nothing(*tally);
  make_encoder(nothing, layout, views, [&](int buffer, Shape shape) {
    if (shape.elements() > buffers[buffer].shape.elements()) buffers[buffer].shape = shape;
    return Tensor{.shape = shape};
  });
  for (Tensor& buffer : buffers) {
    if (buffer.shape.elements() > 0) buffer = memory.tensor(Use::kActivations, buffer.shape);
  }
  return make_encoder(memory, layout, views,
                      [&](int buffer, Shape shape) { return buffers[buffer].reshaped(shape); });
}

}  // namespace

Network::Network(Memory& memory, const ModelLayout& layout, int most_views, int view_size,
                 bool recompute)
    : last_layer_(layout.projection),
      recompute_(recompute),
      views_(memory.tensor(Use::kInput, {most_views, view_size, view_size, kViewChannels})) {
  const auto own_tensor = [&](auto /*part*/, Shape shape) {
    return memory.tensor(Use::kActivations, shape);
  };
  encoder_ = recompute ? make_recomputing_encoder(memory, layout, views_)
                       : make_keeping_encoder(memory, layout, views_);
  features_ = memory.tensor(Use::kActivations, {most_views, 1, 1, layout.architecture.features()});
  if (layout.hidden) hidden_.emplace(memory, *layout.hidden, features_, own_tensor);
  last_input_ = hidden_ ? hidden_->out() : features_;
  projection_ =
      memory.tensor(Use::kActivations, last_layer_.on(last_input_.shape).output(), DType::kF32);
  projection_gradient_ = memory.tensor(Use::kActivations, projection_.shape);
}

void Network::prepare(Backend& backend, int views) const {
  for (const ConvBlock& block : encoder_) block.prepare(backend, views);
  if (hidden_) hidden_->prepare(backend, views);
  backend.prepare(ConvForward{last_layer_.on({views, 1, 1, last_input_.shape.c})});
}

Tensor Network::forward(const Context& context) const {
  for (const ConvBlock& block : encoder_) block.forward(context);
  context.backend.run(AveragePool{context.used(encoder_.back().out()), context.used(features_)});
  if (hidden_) hidden_->forward(context);
  const Tensor x = context.used(last_input_);
  context.backend.run(ConvForward{last_layer_.on(x.shape), x,
                                  context.parameters.working_weights(last_layer_),
                                  context.used(projection_)});
  return context.used(projection_);
}

void Network::head_backward(const Context& context) const {
  const Tensor x = context.used(last_input_);
  const Tensor dy = context.used(projection_gradient_);
  const ConvShape shape = last_layer_.on(x.shape);
  context.backend.run(
      ConvWeightGradient{shape, x, dy, last_layer_.weights.of(context.parameters.gradients)});
  context.backend.run(
      ConvInputGradient{.shape = shape,
                        .dy = dy,
                        .weights = context.parameters.working_weights(last_layer_),
                        .relu_backward = hidden_ ? hidden_->relu_backward(context) : ReluBackward{},
                        .dx = x});
  if (!hidden_) return;
  hidden_->backward(context);
  hidden_->input_gradient(context, {});
}

void Network::backward(const Context& context, const GradientsReady& ready) const {
  head_backward(context);
  const ConvBlock& last = encoder_.back();
  context.backend.run(AveragePoolBackward{context.used(features_), last.relu_backward(context),
                                          context.used(last.out())});
  for (size_t i = encoder_.size(); i-- > 0;) {
    encoder_[i].backward(context);
    ready(encoder_[i].first_weight());
    if (i == 0) break;  // the views need no gradient
    if (recompute_) encoder_[i - 1].recompute(context);
    encoder_[i].input_gradient(context, encoder_[i - 1].relu_backward(context));
  }
}

}  // namespace simclr
