#include "app/train/validation_options.h"

#include <algorithm>

#include "app/loader/data_options.h"

namespace simclr {

void ValidationOptions::declare(OptionSet& options) {
  options.group("Validation");
  options
      .path("val-data", data, "PATH[:PART]",
            "Held-out images on which the validation loss and k-NN accuracy are measured during "
            "training")
      .optional();
  declare_labels(options, "val-labels", labels, "Like --labels, but for --val-data").optional();
  options.number("val-every", every, at_least(0), "Validate every N steps; 0 disables this");
  options
      .number("val-every-epochs", every_epochs, at_least(0, 1e6),
              "Validate every N epochs; 0 disables this")
      .by_default("a tenth of --epochs, unless --val-every is set");
  options.number("val-images", most_images, at_least(2, 1e9),
                 "Maximum number of validation images. A larger set is subsampled at random, the "
                 "same way each time");
  options.number(
      "knn-images", most_references, at_least(0, 1e9),
      "Maximum number of training images that k-NN validation searches; 0 disables k-NN");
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
