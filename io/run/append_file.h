#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "io/util/writable_file.h"

namespace simclr {

// A log. It keeps what it has written since the last sync, and after a transient error it opens the
// file again and rewrites that. Failures throw LastingIoError or std::system_error.
class AppendFile {
 public:
  // Creates the file, or cuts it to `length`. A link to another log is replaced by a copy first.
  AppendFile(std::string path, int64_t length);

  // Readers see the bytes once this returns.
  void append(std::string_view bytes);
  // Waits until they are on disk. Any thread may call it, and append() does not wait for it.
  void sync();
  void close();

 private:
  std::shared_ptr<WritableFile> sound_file();

  std::string path_;
  std::mutex sync_mutex_;
  std::mutex mutex_;                    // of what follows
  std::shared_ptr<WritableFile> file_;  // null after a failure
  int64_t synced_length_;
  std::string unsynced_;
};

}  // namespace simclr
