#include "app/cli/commands/job_data.h"

#include "app/train/load_model.h"

namespace simclr {

Dataset open_job_data(const World& world, Console& console, const OptionSet& options,
                      TrainOptions& values) {
  std::optional<TrainedModel> initial;
  if (!values.init.empty()) initial = load_model_on_root(world, console, values.init);
  Dataset dataset =
      values.open_data(world, console, options, initial ? initial->data : TrainingData());
  values.fit_to_data(world, console, options, dataset, initial ? &*initial : nullptr);
  return dataset;
}

}  // namespace simclr
