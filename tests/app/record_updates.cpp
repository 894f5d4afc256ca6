// Takes the options of `train`, runs --max-steps real steps, and writes each one's gradients and
// resulting weights to the HDF5 file --out, so that a test can give PyTorch the same gradients.
#include <fmt/format.h>

#include "app/cli/command_line.h"
#include "app/runtime/launch.h"
#include "app/train/train_options.h"
#include "app/train/trainer.h"
#include "io/hdf5/file.h"

int main(int count, char** arguments) {
  using namespace simclr;
  prepare_launch();
  const World world;
  Console console(true, false);
  TrainOptions values;
  OptionSet options;
  values.declare(options, [&] { options.path("out", values.out, "F.h5", ""); });
  parse_command_line(options, std::vector<std::string>(arguments + 1, arguments + count));
  const Dataset dataset = values.open_data(world, console, options, {});
  TrainConfig& config = values.config;
  config.resolve(options, dataset.format());

  Device device = open_device(world, console, values.hardware);
  Model model(*device.backend, config);
  model.upload({.weights = initial_weights(model.layout, config.seed)});
  Trainer trainer(world, device, model, dataset, config, {}, {});

  Hdf5File file = Hdf5File::create(values.out);
  const auto record = [&](const char* group, int64_t step, std::span<const float> flat) {
    std::vector<float> host(flat.size());
    device.backend->download(std::as_writable_bytes(std::span(host)), std::as_bytes(flat));
    for (const TensorLayout& place : model.layout.tensors) {
      if (place.is_running()) continue;
      const NamedTensor tensor = to_torch(place, host);
      file.write(fmt::format("{}/{}/{}", group, step, place.name), std::span(tensor.values),
                 tensor.shape);
    }
  };
  record("weights", 0, model.parameters.trained);
  trainer.start(0, values.max_steps);
  for (int64_t step = 1; step <= values.max_steps; ++step) {
    trainer.launch(config.learning_rate(step - 1, dataset.size() / config.batch_size), false);
    trainer.collect();
    record("gradients", step, trainer.step().gradients());
    record("weights", step, model.parameters.trained);
  }
  file.close();
}
