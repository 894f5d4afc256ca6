#include "app/nn/vit.h"

#include <fmt/format.h>

#include <algorithm>

#include "app/nn/vit_block.h"
#include "app/nn/vit_embedding.h"

namespace simclr {
namespace {

std::vector<VitBlock> make_blocks(ParameterStore& store, int width, const VitConfig& config) {
  std::vector<VitBlock> blocks;
  blocks.reserve(config.depth);
  for (int i = 0; i < config.depth; ++i) {
    store.begin_layer();
    blocks.emplace_back(store, fmt::format("blocks.{}", i), width, config,
                        config.pool == Pooling::kToken && i == config.depth - 1);
  }
  return blocks;
}

class Vit final : public Encoder {
 public:
  Vit(ParameterStore& store, int channels, int width, const VitConfig& config)
      : config_(config),
        width_(width),
        embedding_(store, channels, width, config),
        blocks_(make_blocks(store, width, config)),
        norm_(store, averages() ? "fc_norm" : "norm", width, config.epsilon) {}

  int features() const override { return width_; }

  int64_t largest_activation(int view_size) const override {
    return embedding_.output_shape(1, view_size).pixels() * std::max(config_.mlp_dim, 3 * width_);
  }

  Tensor plan(Memory& memory, const Tensor& views, Mode mode) override {
    const auto stream = [&](Shape shape) {
      return memory.tensor(Use::kActivations, shape, DType::kF32);
    };
    if (!has_backward(mode)) mode = Mode::kInference;  // it has no batch norm to tell them apart
    mode_ = mode;
    const Shape tokens = embedding_.output_shape(views.shape.n, views.shape.h);
    const Shape pooled{tokens.n, 1, 1, width_};
    const VitBlock::Scratch scratch = blocks_.front().allocate_scratch(memory, tokens, mode);
    VitBlock::Saved saved = blocks_.front().allocate_saved(memory, tokens, mode);
    last_ = embedding_.plan(memory, views,
                            mode == Mode::kInference ? saved.normed1 : scratch.normed_gradient);
    for (VitBlock& block : blocks_) {
      if (mode == Mode::kTraining && &block != &blocks_.front())
        saved = block.allocate_saved(memory, tokens, mode);
      const Shape shape = block.output_shape(tokens);
      const Tensor out = mode == Mode::kInference ? last_.reshaped(shape) : stream(shape);
      block.plan(memory, last_, out, saved, scratch);
      last_ = out;
    }
    pooled_ = averages() ? stream(pooled) : last_;
    norm_.plan(memory, pooled_);
    features_ = memory.tensor(Use::kActivations, pooled);
    if (mode == Mode::kInference) return features_;
    stream_gradient_ = stream(tokens);
    pooled_gradient_ = stream(pooled);
    if (config_.drop_path > 0) plan_drop_path(memory, tokens.n);
    return features_;
  }

  void forward(const Context& context) const override {
    if (!drop_rates_.empty()) {
      context.backend.run(DropPathScales{context.view_params, drop_rates_,
                                         drop_scales_.first(drop_rates_.size() * context.views)});
    }
    embedding_.forward(context);
    for (size_t i = 0; i < blocks_.size(); ++i) blocks_[i].forward(context, drops(context, i));
    if (averages())
      context.backend.run(PoolTokens{context.used(last_), patch_tokens(), context.used(pooled_)});
    norm_.forward(context, features_);
  }

  void backward(const Context& context, const GradientsReady& ready) const override {
    norm_.backward(context, features_, {}, pooled_gradient_);
    if (averages()) {
      context.backend.run(PoolTokensBackward{context.used(pooled_gradient_), patch_tokens(),
                                             context.used(stream_gradient_)});
    }
    for (size_t i = blocks_.size(); i-- > 0;) {
      const bool is_last = i + 1 == blocks_.size();
      if (mode_ == Mode::kCheckpointing && !is_last)
        blocks_[i].recompute(context, drops(context, i));
      blocks_[i].backward(context, drops(context, i),
                          is_last && !averages() ? pooled_gradient_ : stream_gradient_,
                          stream_gradient_);
      ready(blocks_[i].first_weight());
    }
    embedding_.backward(context, stream_gradient_);
    ready(0);
  }

 private:
  bool averages() const { return config_.pool == Pooling::kAverage; }
  TokenRange patch_tokens() const {
    return {config_.prefix_tokens(), last_.shape.h - config_.prefix_tokens()};
  }

  // Branches 2 i and 2 i + 1 are those of block i.
  void plan_drop_path(Memory& memory, int views) {
    std::vector<float> rates;
    for (int i = 0; i < config_.depth; ++i) {
      rates.insert(rates.end(), 2,
                   static_cast<float>(config_.drop_path * i / std::max(config_.depth - 1, 1)));
    }
    drop_rates_ = uploaded(memory, rates);
    drop_scales_ = memory.array<float>(Use::kActivations, std::ssize(rates) * views);
  }

  VitBlock::Drops drops(const Context& context, size_t block) const {
    if (drop_rates_.empty() || block == 0) return {};
    const size_t views = context.views;
    return {drop_scales_.subspan(2 * block * views, views),
            drop_scales_.subspan((2 * block + 1) * views, views)};
  }

  VitConfig config_;
  int width_;
  VitEmbedding embedding_;
  std::vector<VitBlock> blocks_;
  LayerNormLayer norm_;

  Mode mode_ = Mode::kTraining;
  Tensor last_;  // the last block's output
  Tensor pooled_;
  Tensor features_;
  Tensor stream_gradient_;
  Tensor pooled_gradient_;
  std::span<const float> drop_rates_;
  std::span<float> drop_scales_;
};

}  // namespace

std::unique_ptr<Encoder> make_vit(ParameterStore& store, const Architecture& architecture) {
  return std::make_unique<Vit>(store, architecture.channels, architecture.width, architecture.vit);
}

}  // namespace simclr
