// BYOL (Grill et al., arXiv 2006.07733). With the student's predictions p and the teacher's
// projections z, which get no gradient, an image's loss is
//
//   L = (2 - 2 cos(p1, z2)) + (2 - 2 cos(p2, z1))
#include "app/objectives/paired_views.h"
#include "app/objectives/shared_defaults.h"

namespace simclr {
namespace {

class Byol final : public Objective {
 public:
  explicit Byol(const ObjectiveConfig& config) : config_(config) {}

  ObjectiveSpec spec() const override {
    return {.views = config_.view_groups(),
            .normalizes = true,
            .teacher = TeacherSpec{.starts_as_copy = false},
            .metrics = {"loss", "embedding_spread"},
            .collapses = {{.below = INFINITY,
                           .above = 0.02,
                           .state = "the loss has stayed near 0, its value when all images get the "
                                    "same embedding",
                           .cures = "the model has collapsed: lower --lr, raise "
                                    "--teacher-momentum, or make the views differ more"}},
            .divergence_advice = "Lower --lr, or raise --warmup-epochs"};
  }

  LossBuffers plan(Memory& memory, const BatchShares& shares, int width) override {
    shares.require_image_on_each_rank();
    predictions_ = allocate_embeddings(memory, kPair * shares.owned(), width, true, true);
    targets_ = allocate_embeddings(memory, kPair * shares.owned(), width, false, true);
    totals_ = memory.array<double>(Use::kLoss, kPair * 2 * width);
    return {.embeddings = {predictions_},
            .totals = totals_,
            .terms = static_cast<double>(shares.images()),
            .targets = targets_};
  }

  // For each view, the totals are the ColumnSums of the other view's z with its p.
  void forward_backward(const LossContext& context) const override {
    const int width = predictions_.width;
    for (int view = 0; view < kPair; ++view) {
      const Matrix z = view_rows(targets_.values, width, 1 - view);
      context.backend.run(ColumnSums{z, view_rows(predictions_.values, width, view),
                                     totals_.subspan(view * 2 * width, 2 * width)});
      if (context.state == nullptr) continue;
      context.backend.run(ScaleMatrix{z, -2.0F / static_cast<float>(config_.batch_size),
                                      context.state,
                                      view_rows(predictions_.gradients, width, view)});
    }
    context.collectives.all_reduce(totals_, Scope::kWorld);
  }

  std::vector<double> metrics(std::span<const double> totals, double images) const override {
    const size_t width = predictions_.width;
    std::vector<double> sums(width);
    double cosines = 0;
    for (size_t first = 0; first < totals.size(); first += 2 * width) {
      for (size_t j = 0; j < width; ++j) {
        sums[j] += totals[first + j];
        cosines += totals[first + width + j];
      }
    }
    return {4 - 2 * cosines / images, spread_of_sums(sums, kPair * images)};
  }

 private:
  ObjectiveConfig config_;
  Embeddings predictions_;
  Embeddings targets_;
  std::span<double> totals_;
};

}  // namespace

ObjectiveEntry byol_objective() {
  return {.name = "byol",
          .summary = "BYOL, which predicts a teacher's embedding",
          .make = make_objective<Byol>,
          .defaults = with_byol_views({{"proj-hidden", "4096"},
                                       {"proj-dim", "256"},
                                       {"pred-hidden", "4096"},
                                       {"teacher-momentum", "0.99"}}),
          .resnet_defaults = lars_at("0.45"),
          .vit_defaults = adamw_for_vits(),
          .head = {.ending = HeadEnding::kNothing}};
}

}  // namespace simclr
