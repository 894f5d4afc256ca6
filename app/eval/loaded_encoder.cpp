#include "app/eval/loaded_encoder.h"

#include <fmt/format.h>

#include "kernels/dry_run_backend.h"

namespace simclr {
namespace {

int checked_views(const EvalContext& context, const ModelLayout& layout, int view_size,
                  int64_t images, int wanted) {
  const DType type = context.device.backend->activation_type();
  if (wanted == 0) wanted = FoldedEncoder::usual_views(layout.architecture, view_size, type);
  const auto views = static_cast<int>(std::min<int64_t>(wanted, images));

  const std::unique_ptr<Backend> tally = std::make_unique<DryRunBackend>(type);
  Memory plan(*tally);
  const FoldedEncoder rehearsal(plan, layout, views, view_size);
  context.world.sync_errors([&] {
    if (plan.total_bytes() <= context.device.free_bytes) return;
    throw InputError(
        fmt::format("a pass of {} needs {} of memory a rank, but {} is free; lower --image-size, "
                    "or embed's --batch-size",
                    counted(views, "image"), describe_bytes(plan.total_bytes()),
                    describe_bytes(context.device.free_bytes)));
  });
  return views;
}

}  // namespace

LoadedEncoder::LoadedEncoder(const EvalContext& context, const TrainedModel& model, int64_t images,
                             int pass_images)
    : layout_(model.architecture),
      memory_(*context.device.backend),
      encoder_(memory_, layout_,
               checked_views(context, layout_, model.format.size, images, pass_images),
               model.format.size) {
  encoder_.load(model.weights);
}

}  // namespace simclr
