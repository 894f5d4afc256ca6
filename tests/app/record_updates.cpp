// Takes the options of `train`, runs --max-steps real steps, and writes to the HDF5 file --out each
// one's loss, gradients and resulting weights, and the first one's views. With --two-groups the
// objective is the sum of two losses on two view groups, with a scheduled temperature.
#include <fmt/format.h>

#include "app/cli/command_line.h"
#include "app/objectives/contrastive.h"
#include "app/runtime/launch.h"
#include "app/train/train_options.h"
#include "app/train/trainer.h"
#include "io/hdf5/file.h"

namespace simclr {
namespace {

// The sum of NT-Xent on two full-size views and on two of half the size, of which the second is
// logged. Over the run the temperature rises from its option to ten times that.
class TwoGroups final : public Objective {
 public:
  explicit TwoGroups(const TrainConfig& config)
      : large_(config.objective_config(), {}),
        small_({config.loss, config.batch_size, 0, config.format.size / 2, config.augment}, {}) {}

  ObjectiveSpec spec() const override {
    ObjectiveSpec both = large_.spec();
    both.views.push_back(small_.spec().views.front());
    return both;
  }
  void schedule(double progress, StepScalars& scalars) const override {
    large_.schedule(progress, scalars);
    scalars.objective[0] *= static_cast<float>(1 + 9 * progress);
  }
  LossBuffers plan(Memory& memory, const BatchShares& shares, int width) override {
    const Embeddings first = large_.plan(memory, shares, width).embeddings.front();
    LossBuffers both = small_.plan(memory, shares, width);
    both.embeddings.insert(both.embeddings.begin(), first);
    return both;
  }
  void forward_backward(const LossContext& context) const override {
    large_.forward_backward(context);
    small_.forward_backward(context);
  }

 private:
  ContrastiveLoss large_;
  ContrastiveLoss small_;
};

void record_updates(const std::vector<std::string>& arguments) {
  prepare_launch();
  const World world;
  Console console(world.is_root(), false);
  TrainOptions values;
  OptionSet options;
  bool two_groups = false;
  values.declare(options, [&] {
    options.path("out", values.out, "F.h5", "");
    options.flag("two-groups", two_groups, "");
  });
  parse_command_line(options, arguments);
  const Dataset dataset = values.open_data(world, console, options, {});
  TrainConfig& config = values.config;
  config.resolve(options, dataset.format());

  Device device = open_device(world, console, values.hardware, {.graphs = true});
  Model model(*device.backend, config);
  model.upload(
      {.weights = model.store.initial_weights(config.seed),
       .teacher = parameters_of(config.architecture.teacher()).initial_weights(config.seed)});
  Trainer trainer(world, device, model,
                  two_groups ? std::make_unique<TwoGroups>(config) : config.make_objective(),
                  {dataset}, config, Placement::in(world, config.sync_bn), values.tuning);

  std::optional<Hdf5File> file;
  if (world.is_root()) file.emplace(Hdf5File::create(values.out));
  const auto write = [&](const std::string& name, const std::vector<float>& numbers,
                         const std::vector<int64_t>& shape) {
    if (file) file->write(name, std::span(numbers), shape);
  };
  const auto record = [&](const char* group, int64_t step, std::span<const float> flat) {
    std::vector<float> host(flat.size());
    device.backend->download(std::as_writable_bytes(std::span(host)), std::as_bytes(flat));
    for (const Parameter& place : model.store.tensors()) {
      if (!place.trainable) continue;
      write(fmt::format("{}/{}/{}", group, step, place.name), place.to_torch(host).values,
            place.torch_shape);
    }
  };
  const BatchSource source =
      training_batches(config, trainer.spec(), {dataset}, BatchSplit(config, {}).positions);
  for (int group = 0; group < std::ssize(source.views); ++group) {
    const ViewSample sample = sample_views(*device.backend, dataset, source, config.format, group);
    write(fmt::format("views/{}", group), sample.pixels,
          {sample.views, sample.images, sample.format.size, sample.format.size, 3});
  }
  record("weights", 0, model.parameters.trained);
  trainer.start(0, values.run.max_steps);
  for (int64_t step = 1; step <= values.run.max_steps; ++step) {
    trainer.launch(false);
    write(fmt::format("loss/{}", step), {static_cast<float>(trainer.collect().loss())}, {1});
    record("gradients", step, trainer.step().gradients());
    record("weights", step, model.parameters.trained);
  }
  if (file) file->close();
}

}  // namespace
}  // namespace simclr

int main(int count, char** arguments) {
  simclr::record_updates({arguments + 1, arguments + count});
}
