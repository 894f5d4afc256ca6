#include "app/train/validation_options.h"

#include <algorithm>

#include "app/loader/data_options.h"

namespace simclr {

void ValidationOptions::declare(OptionSet& options) {
  options.group("Validation");
  options.path("val-data", data, "PATH[:PART]", "Images for the validation loss and k-NN accuracy")
      .optional();
  declare_labels(options, "val-labels", labels, "As --labels, for those images").optional();
  options.number("val-every", every, at_least(0), "Steps between validations; 0 is off");
  options
      .number("val-every-epochs", every_epochs, at_least(0, 1e6),
              "Epochs between validations; 0 is off")
      .by_default("a tenth of the run, without --val-every");
  options.number("val-images", most_images, at_least(2, 1e9), "Most validation images to use");
  options.number("knn-images", most_references, at_least(0, 1e9),
                 "Most training images for k-NN to search; 0 is no k-NN");
}

void ValidationOptions::resolve(const OptionSet& options, int epochs) {
  if (data.empty() && !labels.empty()) throw InputError("--val-labels needs --val-data");
  if (!options.given("val-every-epochs") && every == 0) every_epochs = std::max(epochs / 10, 1);
}

bool ValidationOptions::is_due(int64_t step, int64_t steps_per_epoch) const {
  const auto divides = [&](int64_t interval) { return interval > 0 && step % interval == 0; };
  return step == 0 || divides(every) || divides(every_epochs * steps_per_epoch);
}

}  // namespace simclr
