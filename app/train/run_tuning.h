// Which tuning table a job of `train` follows: that of --tuning, or the one in its checkpoint.
#pragma once

#include <optional>
#include <string>

#include "app/train/plan.h"
#include "app/train/resume.h"

namespace simclr {

// The table that --tuning names, on rank 0. A run that has one in its checkpoint can go on without
// the file, so a file that cannot be used is not an error until the run is known.
class GivenTuning {
 public:
  GivenTuning() = default;
  // An empty path gives no table.
  GivenTuning(Console& console, std::string path);

  // Throws InputError if the file cannot be used.
  void require() const;

  // Puts the run's table into `start`. A resumed run keeps its own, since another would change its
  // results, unless `replaces` or that one is not for `device`. Throws InputError.
  void settle(Console& console, const Device& device, bool replaces, Start& start) const;

 private:
  std::string path_;
  std::optional<TuningTable> table_;
  std::string error_;
};

// Collective. Has each rank's GPU follow the table in `text`, if there is one, after a self-test of
// the kernels that it selects. Says where the defaults run instead, and why.
void apply_tuning(const World& world, Console& console, const Device& device,
                  const std::string& text, const Planner& planner, const TrainConfig& config);

}  // namespace simclr
