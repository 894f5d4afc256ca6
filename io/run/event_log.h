// The event files that TensorBoard reads: one for each job of a run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "io/run/metrics_log.h"

namespace simclr {

// Those with the names that an EventLog gives. It leaves all others alone.
std::vector<std::filesystem::path> event_files(const std::filesystem::path& folder);

// The PNG of step 0 with this tag, from the newest file that has it whole. Empty if none has.
std::string read_first_image(const std::filesystem::path& folder, std::string_view tag);

// Each event can be read once its call returns. Failures to write throw as AppendFile's do.
class EventLog {
 public:
  // Cuts what earlier jobs logged after `last_step` from their files, and starts a file that tells
  // a running TensorBoard to forget it too.
  EventLog(const std::filesystem::path& folder, int64_t last_step);

  void add_scalars(const MetricsRow& row);
  // Shown as it is, not as Markdown.
  void add_text(int64_t step, std::string_view tag, std::string_view text);
  void add_image(int64_t step, std::string_view tag, std::string_view png, int height, int width);
  // Waits until the events are on disk. Any thread may call it.
  void sync() { file_.sync(); }
  void close() { file_.close(); }

 private:
  void append(const std::string& event);

  AppendFile file_;
};

}  // namespace simclr
