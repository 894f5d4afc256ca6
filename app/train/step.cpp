#include "app/train/step.h"

#include <utility>

#include "app/comm/gradient_buckets.h"

namespace simclr {
namespace {

// A rank without images in a pass runs its first image, to no effect.
int first_row(const BatchPiece& piece) { return piece.images == 0 ? 0 : 2 * piece.first; }
int rows(const BatchPiece& piece) { return 2 * std::max(piece.images, 1); }

}  // namespace

void Step::run(const Batch& batch, const float* learning_rate) const {
  backend_.enter_phase("forward");
  for (const BatchPiece& piece : pieces_) {
    const Pass pass = pass_of(piece, false);
    const Tensor projection = forward(batch, piece, pass);
    if (!pass.idle) loss_.embed(pass, first_row(piece), projection);
  }
  backend_.enter_phase("loss");
  loss_.evaluate(backend_, collectives_, updater_.state());

  backend_.enter_phase("backward");
  GradientBuckets buckets(collectives_, gradients_, bucket_bytes_, wire_);
  if (pieces_.size() == 1) {
    backward(pieces_.front(), [&](int64_t first_weight) { buckets.ready_from(first_weight); });
  } else {
    accumulate_gradients(batch);
  }
  buckets.finish();

  backend_.enter_phase("update");
  updater_.run(gradients_, learning_rate);
  backend_.enter_phase(nullptr);
}

Tensor Step::forward(const Batch& batch, const BatchPiece& piece, const Pass& pass) const {
  const std::span<const ViewDraw> draws = batch.draws.subspan(first_row(piece), pass.views);
  backend_.run(format_.operation(batch.images, draws, pass.used(network_.views())));
  return network_.forward(pass);
}

void Step::backward(const BatchPiece& piece, const Network::GradientsReady& ready) const {
  const Pass pass = pass_of(piece, false);
  loss_.backward(pass, first_row(piece), network_.projection_gradient());
  network_.backward(pass, ready);
}

// From the last micro-batch, whose activations are still there, replaying each of the others.
void Step::accumulate_gradients(const Batch& batch) const {
  backend_.zero(std::as_writable_bytes(gradients_));
  for (auto piece = pieces_.rbegin(); piece != pieces_.rend(); ++piece) {
    if (piece != pieces_.rbegin()) forward(batch, *piece, pass_of(*piece, true));
    backward(*piece, [](int64_t) {});
    if (piece->images > 0) backend_.run(Accumulate{parameters_.gradients, gradients_});
  }
}

Pass Step::pass_of(const BatchPiece& piece, bool replay) const {
  return {backend_, collectives_, parameters_, rows(piece), piece.group, replay, piece.images == 0};
}

Step::Step(Memory& memory, Collectives& collectives, const Parameters& parameters,
           const Updater& updater, const Recipe& recipe, const BatchSplit& split, StepTuning tuning)
    : backend_(memory.backend()),
      collectives_(collectives),
      parameters_(parameters),
      updater_(updater),
      format_(recipe.format),
      pieces_(split.pieces),
      bucket_bytes_(static_cast<int64_t>(tuning.bucket_megabytes * 1024) * 1024),
      network_(memory, parameters.layout, 2 * split.largest_piece, recipe.format.size,
               tuning.recompute),
      loss_(memory, parameters.layout, split.row_bounds, split.rank,
            static_cast<float>(recipe.temperature)),
      gradients_(pieces_.size() == 1
                     ? parameters.gradients
                     : memory.array<float>(Use::kGradients, parameters.layout.weight_count)) {
  const bool has_other_ranks = split.row_bounds.size() > 2;
  if (tuning.wire == Wire::kBF16 && has_other_ranks)
    wire_ = memory.array<uint16_t>(Use::kGradients, parameters.layout.weight_count);
  int prepared = 0;
  for (const BatchPiece& piece : pieces_) {
    if (std::exchange(prepared, rows(piece)) != rows(piece))
      network_.prepare(backend_, rows(piece));
  }
}

}  // namespace simclr
