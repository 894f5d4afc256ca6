// Brings a rank's images, augmentation parameters and labels into a back end's memory, ahead of
// the steps.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "app/loader/augmentation.h"
#include "app/loader/prefetcher.h"
#include "app/loader/read_time.h"
#include "app/loader/slot_filler.h"
#include "io/dataset/dataset.h"
#include "kernels/memory.h"

namespace simclr {

// What each step needs. The two functions run on other threads, `random` on several at once.
struct BatchSource {
  int most_images = 0;
  std::vector<ViewGroup> views;
  std::function<std::vector<int64_t>(int64_t step)> images;                   // at least one
  std::function<RandomStream(int64_t step, int64_t image, int view)> random;  // or whole images
  bool with_labels = false;
  Resize resize = Resize::kCrop;  // of whole images
};

struct Batch {
  Tensor images;
  // For each view group. An image's views follow each other.
  std::vector<std::span<const AugmentParams>> params;
  std::span<const int32_t> labels;   // if asked for; kNoLabel also for an image that was replaced
  std::span<const int64_t> indices;  // in the data set; on the host
  int slot = 0;                      // batches with the same slot have the same addresses
  std::span<const ReadWarning> read_warnings;  // for a ReadWarningLog
  ReadTime read_time;
  AugmentKind kind;
};

class BatchLoader {
 public:
  static constexpr int kDeviceSlots = 2;

  // Only allocates. `dataset` must outlive the loader, and the loader must go before `memory`.
  BatchLoader(Memory& memory, const Dataset& dataset, BatchSource source);

  // Starts reading; also anew, once every batch has been released.
  void start(int64_t first_step, int64_t end_step);

  // Waits for the next step's batch, and starts its upload. Throws InputError for damaged data.
  // At most kDeviceSlots batches may be held at once.
  Batch next();
  // Whether next() would return at once.
  bool is_ready() { return prefetcher_->is_ready(); }
  // Lets go of the oldest batch. The operations that read it must have finished.
  void release() { prefetcher_->give_back(); }

  // A full batch's addresses and shapes, without its contents.
  Batch blank(int slot = 0) const { return device_batch(slot, source_.most_images); }

 private:
  static constexpr int kHostSlots = kDeviceSlots + 2;

  struct Slot {
    Tensor images;
    std::span<AugmentParams> params;
    std::span<int32_t> labels;
    std::vector<int64_t> indices;
    std::vector<ReadWarning> read_warnings;
    ReadTime read_time;
  };

  void fill(int64_t step, Slot& slot);
  Batch device_batch(int slot, int images) const;

  Backend& backend_;
  const Dataset& dataset_;
  BatchSource source_;
  SlotFiller filler_;
  std::array<Slot, kHostSlots> host_;
  std::array<Slot, kDeviceSlots> device_;
  int next_slot_ = 0;
  std::optional<Prefetcher> prefetcher_;  // last, so that it stops first
};

}  // namespace simclr
