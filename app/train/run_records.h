#pragma once

#include <future>

#include "app/loader/view_sample.h"
#include "app/train/saved_state.h"
#include "io/run/event_log.h"
#include "io/run/folder_lock.h"
#include "io/run/metrics_log.h"

namespace simclr {

// What rank 0 writes into the run folder. Failures to write throw.
class RunRecords {
 public:
  // Takes the folder, and leaves what is in it alone. Throws InputError.
  RunRecords(RunFolder folder, Console& console);

  const RunFolder& folder() const { return folder_; }
  std::optional<SavedState> load_newest();

  // Once the run is sure to go ahead: checks for room, clears away what an earlier job left after
  // `step`, and records the options. A new run first sets aside the files that it would replace.
  // The checkpoint `init` is never removed as an old one. Throws InputError.
  void begin(int64_t step, const std::string& config_text, int64_t checkpoint_bytes, int keep,
             const std::filesystem::path& init);

  void log(const MetricsRow& row);
  void log_views(const ContactSheet& sheet);

  // Touching fresh memory takes several times as long as copying into it. So the copy that one save
  // wrote is handed back for the next, and prepare_saving() makes the first in the background.
  void prepare_saving(const TrainConfig& config);
  SavedState take_spare();
  // Writes in the background, after finish_saving() for the one before.
  void start_saving(SavedState state);
  void finish_saving();
  // Throws what a finished background write threw. Never blocks.
  void check();
  // After the last save.
  void close();

 private:
  void keep_earlier_files(const std::string& config_text, bool has_begun);

  RunFolder folder_;
  Console& console_;
  FolderLock lock_;
  std::vector<std::filesystem::path> damaged_;
  int keep_ = 1;
  std::filesystem::path init_;
  bool resumes_ = false;
  bool has_saved_ = false;
  std::optional<MetricsLog> metrics_;
  std::unique_ptr<EventLog> events_;
  SavedState spare_;
  std::future<SavedState> saving_;  // last, so that it ends first
};

}  // namespace simclr
