#include "app/objectives/decorrelation.h"

namespace simclr {
namespace {

constexpr int kRowsAtOnce = 256;

}  // namespace

DecorrelationLoss::DecorrelationLoss(const ObjectiveConfig& config, DecorrelationKind kind)
    : config_(config),
      rule_{kind,
            static_cast<double>(config.batch_size),
            static_cast<double>(config.outputs),
            config.loss.invariance_weight,
            config.loss.variance_weight,
            config.loss.covariance_weight} {}

LossBuffers DecorrelationLoss::plan(Memory& memory, const BatchShares& shares, int width) {
  shares.require_image_on_each_rank();
  own_ = allocate_embeddings(memory, kPair * shares.owned(), width, true, false);
  bounds_ = shares.scaled(int64_t{kPair} * width);
  all_ = memory.array<float>(Use::kLoss, bounds_.back());
  own_of_all_ = all_.subspan(bounds_[shares.rank], own_.values.size());
  chunks_ = Chunks(shares, kRowsAtOnce);
  similarities_ =
      memory.array<float>(Use::kLoss, int64_t{chunks_.size} * padded_channels(shares.images()));
  totals_ = memory.array<double>(Use::kLoss, kEnd * width);
  return {{own_}, totals_, rule_.images};
}

DecorrelationSums DecorrelationLoss::sums_of(std::span<const double> totals, int view) const {
  const auto at = [&](int offset) { return totals.data() + offset * own_.width; };
  return {.raw = at(kRaw + view),
          .raw_squares = at(kRaw + kPair + view),
          .other_raw = at(kRaw + 1 - view),
          .cross = at(kCross + 1),
          .products = at(kProducts + kPair + view)};
}

void DecorrelationLoss::forward_backward(const LossContext& context) const {
  Backend& backend = context.backend;
  const int width = own_.width;
  const int images = config_.batch_size;
  const bool is_barlow = rule_.kind == DecorrelationKind::kBarlow;
  // An image's two views side by side, so that each has statistics of its own.
  const auto paired = [&](std::span<float> rows) { return Matrix::dense(rows, kPair * width); };

  const std::span<double> raw_sums = part(kRaw, kCross - kRaw);
  backend.run(ColumnSums{paired(own_.values), paired(own_.values), raw_sums});
  context.collectives.all_reduce(raw_sums, Scope::kWorld);
  backend.run(Standardize{.x = paired(own_.values),
                          .sums = raw_sums,
                          .count = rule_.images,
                          .scales = is_barlow,
                          .out = paired(own_of_all_)});
  context.collectives.all_gather(all_, bounds_);

  chunks_.for_each([&](int /*chunk*/, int first, int count) {
    const Matrix similarities{similarities_.data(), count, images, padded_channels(images)};
    for (int view = 0; view < kPair; ++view) {
      const int z = is_barlow ? 1 - view : view;
      backend.run(MatrixProduct{view_rows(own_of_all_, width, z).row_range(first, count),
                                view_rows(all_, width, z), true, 1, similarities});
      backend.run(MatrixProduct{similarities, view_rows(all_, width, view), false, 1,
                                view_rows(own_.gradients, width, view).row_range(first, count)});
    }
  });
  backend.run(ColumnSums{view_rows(own_of_all_, width, 0), view_rows(own_of_all_, width, 1),
                         part(kCross, kProducts - kCross)});
  backend.run(
      ColumnSums{paired(own_of_all_), paired(own_.gradients), part(kProducts, kEnd - kProducts)});
  context.collectives.all_reduce(part(kCross, kEnd - kCross), Scope::kWorld);
  if (context.state == nullptr) return;

  for (int view = 0; view < kPair; ++view) {
    const Matrix product = view_rows(own_.gradients, width, view);
    backend.run(DecorrelationGradient{
        rule_, sums_of(totals_, view), view_rows(own_of_all_, width, view),
        view_rows(own_of_all_, width, 1 - view), product, context.state, product});
  }
}

}  // namespace simclr
