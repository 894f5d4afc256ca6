#include "app/model/block.h"

namespace simclr {

Block::Block(Memory& memory, const BlockLayout& layout, Tensor x, const MakeInner& make_inner)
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

void Block::prepare(Backend& backend, int views) const {
  for (const Unit& unit : units_) unit.prepare(backend, views);
  if (!shortcut_) return;
  shortcut_->prepare(backend, views);
  shortcut_->prepare_compact(backend, views);
}

void Block::rectify(const Pass& pass, size_t unit, const Normed& residual) const {
  pass.backend.run(NormRelu{units_[unit].normed(pass), residual, pass.used(rectified_[unit].out),
                            rectified_[unit].used(pass)});
}

void Block::forward(const Pass& pass) const {
  const size_t last = units_.size() - 1;
  for (size_t i = 0; i < last; ++i) {
    units_[i].convolve(pass);
    pass.sum_over_group(units_[i].sums());
    units_[i].finalize(pass);
    rectify(pass, i);
  }
  units_[last].convolve(pass);
  if (shortcut_) shortcut_->convolve(pass);
  pass.sum_over_group(last_sums_);
  units_[last].finalize(pass);
  if (shortcut_) shortcut_->finalize(pass);

  switch (ending_) {
    case Ending::kRelu:
      return rectify(pass, last);
    case Ending::kAddInput:
      return rectify(pass, last, {pass.used(x_)});
    case Ending::kAddShortcut:
      return rectify(pass, last, shortcut_->normed(pass));
    case Ending::kMaxPool:
      return pass.backend.run(
          MaxPool{units_[last].normed(pass), pass.used(out_), rectified_[last].used(pass)});
  }
}

void Block::recompute(const Pass& pass) const {
  for (size_t i = 0; i < units_.size(); ++i) {
    units_[i].convolve(pass);
    if (i + 1 < units_.size()) rectify(pass, i);
  }
  if (shortcut_) shortcut_->convolve(pass);
}

Gate Block::gate(const Pass& pass) const {
  if (ending_ == Ending::kMaxPool) return {};
  return {rectified_.back().used(pass), units_.back().gradient_sums(pass),
          shortcut_ ? shortcut_->gradient_sums(pass) : GradientSums{}};
}

void Block::backward(const Pass& pass) const {
  Tensor gradient = out_;
  if (ending_ == Ending::kMaxPool) {
    gradient = unpooled_gradient_;
    pass.backend.run(MaxPoolBackward{pass.used(out_), rectified_.back().used(pass),
                                     units_.back().gradient_sums(pass), pass.used(gradient)});
  }
  pass.sum_over_group(last_sums_);
  if (shortcut_) shortcut_->backward(pass, gradient);
  units_.back().backward(pass, gradient);
  for (size_t i = units_.size() - 1; i-- > 0;) {
    units_[i + 1].input_gradient(pass, {},
                                 {rectified_[i].used(pass), units_[i].gradient_sums(pass)});
    pass.sum_over_group(units_[i].sums());
    units_[i].backward(pass, rectified_[i].out);
  }
  if (shortcut_) shortcut_->compact_input_gradient(pass, skip());
}

// A shortcut's takes the place of the output's gradient, which is no smaller and has been used.
Tensor Block::skip() const {
  if (shortcut_) return out_.reshaped(shortcut_->read_pixels());
  return ending_ == Ending::kAddInput ? out_ : Tensor{};
}

void Block::input_gradient(const Pass& pass, const Gate& gate) const {
  units_.front().input_gradient(pass, skip(), gate);
}

}  // namespace simclr
