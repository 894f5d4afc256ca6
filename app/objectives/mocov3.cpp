// MoCo v3 (Chen, Xie and He, arXiv 2104.02057). With the student's predictions q, the teacher's
// keys k of the whole batch, and s(a, b) = cos(a, b) / t:
//
//   l(q, k) = 2 t * the mean over i of [log sum over j of exp s(q_i, k_j) - s(q_i, k_i)]
//   L = l(q1, k2) + l(q2, k1)
//
// Keys get no gradient, so gathering them is the only exchange.
#include <numeric>

#include "app/objectives/paired_views.h"
#include "app/objectives/shared_defaults.h"

namespace simclr {
namespace {

constexpr int kQueriesAtOnce = 256;

class MocoV3 final : public Objective {
 public:
  explicit MocoV3(const ObjectiveConfig& config) : config_(config) {}

  ObjectiveSpec spec() const override {
    const double chance = 4 * config_.loss.temperature * std::log(config_.batch_size);
    return {.views = config_.view_groups(),
            .normalizes = true,
            .teacher = TeacherSpec{.moves_first = true},
            // At a temperature of 1 even a good model is only a tenth below chance.
            .collapses = {loss_at_chance(chance, "4 t ln B", 0.002)},
            .divergence_advice = "Lower --lr, or raise --warmup-epochs or --temperature"};
  }

  LossBuffers plan(Memory& memory, const BatchShares& shares, int width) override {
    shares.require_image_on_each_rank();
    const int rows = kPair * shares.owned();
    queries_ = allocate_embeddings(memory, rows, width, true, true);
    bounds_ = shares.scaled(int64_t{kPair} * width);
    keys_ = memory.array<float>(Use::kLoss, bounds_.back());
    chunks_ = Chunks(shares, kQueriesAtOnce);
    const int64_t scores = int64_t{chunks_.size} * padded_channels(shares.images());
    logits_ = memory.array<float>(Use::kLoss, scores);
    logit_gradients_ = memory.array<float>(Use::kLoss, scores);
    totals_ = memory.array<double>(Use::kLoss, chunks_.slots * kPair * kLossTotals);
    std::vector<int32_t> own_keys(shares.owned());
    std::iota(own_keys.begin(), own_keys.end(), shares.first());
    labels_ = uploaded<int32_t>(memory, own_keys, Use::kLoss);
    return {{queries_},
            totals_,
            static_cast<double>(shares.images()),
            keys_,
            {width,
             keys_.subspan(bounds_[shares.rank], queries_.values.size()),
             {},
             memory.array<float>(Use::kLoss, rows)}};
  }

  void forward_backward(const LossContext& context) const override {
    context.collectives.all_gather(keys_, bounds_);
    context.backend.run(Zero{std::as_writable_bytes(totals_)});
    context.backend.run(Zero{std::as_writable_bytes(logits_)});  // for the rows' padding
    chunks_.for_each([&](int chunk, int first, int count) {
      for (int view = 0; view < kPair; ++view) {
        score(context, view, first, count,
              totals_.subspan((kPair * chunk + view) * kLossTotals, kLossTotals));
      }
    });
    context.collectives.all_reduce(totals_, Scope::kWorld);
  }

  std::vector<double> metrics(std::span<const double> totals, double images) const override {
    std::array<double, kLossTotals> sums{};
    for (size_t i = 0; i < totals.size(); ++i) sums[i % kLossTotals] += totals[i];
    return {2 * config_.loss.temperature * sums[kLossSum] / images,
            sums[kCorrectCount] / (kPair * images)};
  }

 private:
  // Some of this rank's queries of one view, against all keys of the other.
  void score(const LossContext& context, int view, int first, int count,
             std::span<double> totals) const {
    const int images = config_.batch_size;
    const int stride = padded_channels(images);
    const Matrix keys = view_rows(keys_, queries_.width, 1 - view);
    const auto own_rows = [&](std::span<float> pairs) {
      return view_rows(pairs, queries_.width, view).row_range(first, count);
    };
    const std::span<float> logits = logits_.first(int64_t{count} * stride);
    const std::span<float> gradients =
        logit_gradients_.first(context.state != nullptr ? logits.size() : 0);
    context.backend.run(MatrixProduct{own_rows(queries_.values), keys, true,
                                      static_cast<float>(1 / config_.loss.temperature),
                                      Matrix::dense(logits, stride).column_range(0, images)});
    // The factor t cancels with that of the scores.
    context.backend.run(CrossEntropy{logits, images, labels_.subspan(first, count),
                                     2.0F / static_cast<float>(images), context.state, gradients,
                                     totals});
    if (context.state == nullptr) return;
    context.backend.run(MatrixProduct{Matrix::dense(gradients, stride).column_range(0, images),
                                      keys, false, 1, own_rows(queries_.gradients)});
  }

  ObjectiveConfig config_;
  Embeddings queries_;
  std::vector<int64_t> bounds_;
  std::span<float> keys_;
  Chunks chunks_;
  std::span<float> logits_;
  std::span<float> logit_gradients_;
  std::span<const int32_t> labels_;
  std::span<double> totals_;  // by chunk, view and LossTotal
};

}  // namespace

ObjectiveEntry mocov3_objective() {
  return {
      .name = "mocov3",
      .summary = "MoCo v3, a contrastive loss with a teacher",
      .make = make_objective<MocoV3>,
      .defaults = with_byol_views({{"proj-hidden", "4096"},
                                   {"proj-dim", "256"},
                                   {"pred-hidden", "4096"},
                                   {"teacher-momentum", "0.99"}}),
      .resnet_defaults = lars_at(
          "0.6", {{"temperature", "1"}, {"crop-min-scale", "0.2"}, {"zero-init-residual", "true"}}),
      .vit_defaults = adamw_for_vits({{"decay-params", "all"},
                                      {"temperature", "0.2"},
                                      {"head-layers", "3"},
                                      {"freeze-embedding", "true"}}),
      .head = {.ending = HeadEnding::kNorm}};
}

}  // namespace simclr
