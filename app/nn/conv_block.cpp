#include "app/nn/conv_block.h"

namespace simclr {

ConvBlock::ConvBlock(Memory& memory, const BlockLayout& layout, Tensor x,
                     const MakeInner& make_inner)
    : ending_(layout.ending), first_weight_(layout.first_weight()), x_(x) {
  const auto mask_for = [&](Shape shape) {
    return memory.array<uint8_t>(Use::kActivations, shape.elements() / 8);
  };
  for (size_t i = 0; i + 1 < layout.units.size(); ++i) {
    const Shape shape = layout.units[i].conv.on(x.shape).output();
    units_.emplace_back(memory, layout.units[i], x,
                        make_inner(i == 0 ? Inner::kFirstRaw : Inner::kMiddleRaw, shape),
                        memory.array<double>(Use::kActivations, 2 * shape.c));
    x = make_inner(i == 0 ? Inner::kFirstOut : Inner::kMiddleOut, shape);
    rectified_.push_back({x, mask_for(shape)});
  }

  const Shape shape = layout.units.back().conv.on(x.shape).output();
  last_sums_ =
      memory.array<double>(Use::kActivations, (ending_ == Ending::kAddShortcut ? 4 : 2) * shape.c);
  units_.emplace_back(memory, layout.units.back(), x, make_inner(Inner::kLastRaw, shape),
                      last_sums_.first(2 * shape.c));
  if (ending_ == Ending::kAddShortcut) {
    shortcut_.emplace(memory, layout.shortcut, x_, make_inner(Inner::kSideRaw, shape),
                      last_sums_.last(2 * shape.c));
  }
  if (ending_ == Ending::kMaxPool) {
    unpooled_gradient_ = make_inner(Inner::kSideRaw, shape);
    out_ = memory.tensor(Use::kActivations, max_pooled(shape));
    rectified_.push_back({out_, memory.array<uint8_t>(Use::kActivations, out_.shape.elements())});
  } else {
    out_ = memory.tensor(Use::kActivations, shape);
    rectified_.push_back({out_, mask_for(shape)});
  }
}

void ConvBlock::prepare(Backend& backend, int views) const {
  for (const ConvBn& unit : units_) unit.prepare(backend, views);
  if (!shortcut_) return;
  shortcut_->prepare(backend, views);
  shortcut_->prepare_compact(backend, views);
}

void ConvBlock::rectify(const Context& context, size_t unit, const BnInput& residual) const {
  context.backend.run(NormRelu{units_[unit].bn_input(context), residual,
                               context.used(rectified_[unit].out), rectified_[unit].used(context)});
}

void ConvBlock::forward(const Context& context) const {
  const size_t last = units_.size() - 1;
  for (size_t i = 0; i < last; ++i) {
    units_[i].convolve(context);
    context.all_reduce_in_group(units_[i].sums());
    units_[i].finalize(context);
    rectify(context, i);
  }
  units_[last].convolve(context);
  if (shortcut_) shortcut_->convolve(context);
  context.all_reduce_in_group(last_sums_);
  units_[last].finalize(context);
  if (shortcut_) shortcut_->finalize(context);

  switch (ending_) {
    case Ending::kRelu:
      return rectify(context, last);
    case Ending::kAddInput:
      return rectify(context, last, {context.used(x_)});
    case Ending::kAddShortcut:
      return rectify(context, last, shortcut_->bn_input(context));
    case Ending::kMaxPool:
      return context.backend.run(MaxPool{units_[last].bn_input(context), context.used(out_),
                                         rectified_[last].used(context)});
  }
}

void ConvBlock::recompute(const Context& context) const {
  for (size_t i = 0; i < units_.size(); ++i) {
    units_[i].convolve(context);
    if (i + 1 < units_.size()) rectify(context, i);
  }
  if (shortcut_) shortcut_->convolve(context);
}

ReluBackward ConvBlock::relu_backward(const Context& context) const {
  if (ending_ == Ending::kMaxPool) return {};
  return {rectified_.back().used(context), units_.back().gradient_sums(context),
          shortcut_ ? shortcut_->gradient_sums(context) : GradientSums{}};
}

void ConvBlock::backward(const Context& context) const {
  Tensor gradient = out_;
  if (ending_ == Ending::kMaxPool) {
    gradient = unpooled_gradient_;
    context.backend.run(MaxPoolBackward{context.used(out_), rectified_.back().used(context),
                                        units_.back().gradient_sums(context),
                                        context.used(gradient)});
  }
  context.all_reduce_in_group(last_sums_);
  if (shortcut_) shortcut_->backward(context, gradient);
  units_.back().backward(context, gradient);
  for (size_t i = units_.size() - 1; i-- > 0;) {
    units_[i + 1].input_gradient(context, {},
                                 {rectified_[i].used(context), units_[i].gradient_sums(context)});
    context.all_reduce_in_group(units_[i].sums());
    units_[i].backward(context, rectified_[i].out);
  }
  if (shortcut_) shortcut_->compact_input_gradient(context, skip());
}

// A shortcut's takes the place of the output's gradient, which is no smaller and has been used.
Tensor ConvBlock::skip() const {
  if (shortcut_) return out_.reshaped(shortcut_->read_pixels());
  return ending_ == Ending::kAddInput ? out_ : Tensor{};
}

void ConvBlock::input_gradient(const Context& context, const ReluBackward& relu_backward) const {
  units_.front().input_gradient(context, skip(), relu_backward);
}

}  // namespace simclr
