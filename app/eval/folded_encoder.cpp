#include "app/eval/folded_encoder.h"

#include <algorithm>

#include "app/nn/parameter_store.h"
#include "kernels/math/norm.h"

namespace simclr {
namespace {

Shape times(int count, Shape shape) { return {count, shape.h, shape.w, shape.c}; }

void fold(const UnitLayout& unit, std::span<const float> running, std::span<float> weights) {
  const int64_t length = unit.conv.weights.count / unit.conv.stored.n;
  for (int filter = 0; filter < unit.conv.stored.n; ++filter) {
    const double scale = unit.gamma.of(weights)[filter] /
                         std::sqrt(unit.running_variance.of(running)[filter] + kNormEpsilon);
    for (float& weight : unit.conv.weights.of(weights).subspan(filter * length, length))
      weight = static_cast<float>(weight * scale);
    float& bias = unit.beta.of(weights)[filter];
    bias = static_cast<float>(bias - unit.running_mean.of(running)[filter] * scale);
  }
}

}  // namespace

FoldedEncoder::FoldedEncoder(Memory& memory, const ModelLayout& layout, int most_views,
                             int view_size)
    : backend_(memory.backend()),
      layout_(layout),
      views_(memory.tensor(Use::kInput, {most_views, view_size, view_size, kViewChannels})),
      last_map_{kViews, times(1, views_.shape)},
      features_{kFeatures, {1, 1, 1, layout.architecture.features()}},
      folded_(memory.array<float>(Use::kWeights, layout.weight_count)),
      low_precision_{folded_.data(), DType::kF32} {
  for (const BlockLayout& block : layout.encoder)
    last_map_ = add_block(block, last_map_, last_map_.place == kEvenOut ? kOddOut : kEvenOut);
  encoder_layers_ = layers_.size();
  last_input_ = layout.hidden ? add_block(*layout.hidden, features_, kEvenInner) : features_;

  for (const Layer& layer : layers_) {
    for (const Activation& made : {layer.out, layer.pooled}) {
      Shape& largest = buffers_[made.place].shape;
      if (made.shape.elements() > largest.elements()) largest = made.shape;
    }
  }
  buffers_[kFeatures].shape = features_.shape;
  for (const Place place : {kEvenOut, kOddOut, kEvenInner, kOddInner, kFeatures})
    buffers_[place] = memory.tensor(Use::kActivations, times(most_views, buffers_[place].shape));
  buffers_[kViews] = views_;
  projection_ =
      memory.tensor(Use::kActivations, {most_views, 1, 1, layout.projection.stored.n}, DType::kF32);

  if (backend_.activation_type() != DType::kF32)
    low_precision_ = memory.tensor(Use::kWeights, flat_shape(layout.weight_count));
  if (const Activation& pooled = layers_.front().pooled; pooled.place != kNowhere) {
    identity_ = memory.array<float>(Use::kWeights, kStatisticsRows * pooled.shape.c);
    taps_ = memory.array<uint8_t>(Use::kActivations, most_views * pooled.shape.elements());
  }
}

FoldedEncoder::Activation FoldedEncoder::add_block(const BlockLayout& block, Activation x,
                                                   Place out) {
  const Activation input = x;
  const auto inner = [](size_t unit) { return unit % 2 == 0 ? kEvenInner : kOddInner; };
  const auto layer = [](const UnitLayout& unit, const Activation& from, Place to) {
    return Layer{unit, from, {to, unit.conv.on(from.shape).output()}};
  };
  const size_t last = block.units.size() - 1;
  for (size_t i = 0; i < last; ++i)
    x = layers_.emplace_back(layer(block.units[i], x, inner(i))).out;

  Layer ending = layer(block.units[last], x, out);
  if (block.ending == Ending::kAddInput) ending.residual = input;
  if (block.ending == Ending::kAddShortcut) {
    layers_.emplace_back(layer(block.shortcut, input, inner(last))).relu = false;
    ending.residual = layers_.back().out;
  }
  if (block.ending == Ending::kMaxPool) {
    ending.out.place = inner(last);
    ending.pooled = {out, max_pooled(ending.out.shape)};
  }
  layers_.push_back(ending);
  return block.ending == Ending::kMaxPool ? ending.pooled : ending.out;
}

int FoldedEncoder::usual_views(const Architecture& architecture, int view_size, DType type) {
  constexpr int64_t kMostViews = 512;
  const int64_t budget = type == DType::kF32 ? 1 << 24 : 1 << 26;  // elements of one buffer
  const int64_t side = architecture.stem == Stem::kCifar ? view_size : (view_size + 1) / 2;
  const bool widens = architecture.stem == Stem::kCifar && has_bottlenecks(architecture.depth);
  const int64_t largest = side * side * architecture.width * (widens ? 4 : 1);
  return static_cast<int>(std::clamp<int64_t>(budget / largest, 2, kMostViews));
}

void FoldedEncoder::prepare(int views) const {
  for (const Layer& layer : layers_)
    backend_.prepare(ConvForward{layer.unit.conv.on(times(views, layer.x.shape))});
  backend_.prepare(ConvForward{layout_.projection.on(times(views, last_input_.shape))});
}

void FoldedEncoder::load(const Weights& weights) const {
  std::vector<float> folded = weights.trained;
  for (const Layer& layer : layers_) fold(layer.unit, weights.running, folded);
  backend_.upload(std::as_writable_bytes(folded_), std::as_bytes(std::span(folded)));
  if (low_precision_.type != DType::kF32) backend_.run(Convert{folded_, low_precision_});
  if (identity_.empty()) return;

  const size_t channels = identity_.size() / kStatisticsRows;
  std::vector<float> identity(identity_.size());
  for (const int row : {kInvStd, kScale}) std::fill_n(&identity[row * channels], channels, 1.0F);
  backend_.upload(std::as_writable_bytes(identity_), std::as_bytes(std::span(identity)));
}

Tensor FoldedEncoder::tensor(const Activation& activation, int count) const {
  return buffers_[activation.place].reshaped(times(count, activation.shape));
}

Tensor FoldedEncoder::views(int count) const { return views_.reshaped(times(count, views_.shape)); }

void FoldedEncoder::run(const Layer& layer, int count) const {
  const Tensor x = tensor(layer.x, count);
  const Tensor out = tensor(layer.out, count);
  backend_.run(FoldedConv{.shape = layer.unit.conv.on(x.shape),
                          .x = x,
                          .weights = weights_in(low_precision_, layer.unit.conv),
                          .bias = layer.unit.beta.of(folded_),
                          .residual = tensor(layer.residual, count),
                          .relu = layer.relu,
                          .out = out});
  if (const Tensor pooled = tensor(layer.pooled, count))
    backend_.run(MaxPool{{out, identity_}, pooled, taps_.first(pooled.shape.elements())});
}

Tensor FoldedEncoder::encode(int count) const {
  for (const Layer& layer : std::span(layers_).first(encoder_layers_)) run(layer, count);
  backend_.run(AveragePool{tensor(last_map_, count), tensor(features_, count)});
  return tensor(features_, count);
}

Tensor FoldedEncoder::project(int count) const {
  for (const Layer& layer : std::span(layers_).subspan(encoder_layers_)) run(layer, count);
  const Tensor x = tensor(last_input_, count);
  const Tensor projection = projection_.reshaped(times(count, projection_.shape));
  backend_.run(ConvForward{layout_.projection.on(x.shape), x,
                           weights_in(low_precision_, layout_.projection), projection});
  return projection;
}

}  // namespace simclr
