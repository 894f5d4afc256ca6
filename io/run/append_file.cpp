#include "io/run/append_file.h"

#include <fcntl.h>

#include <utility>

#include "io/util/atomic_file.h"
#include "io/util/file_system.h"
#include "io/util/retry.h"

namespace simclr {
namespace {

// Bounds the memory of a run that rarely saves.
constexpr size_t kMostUnsyncedBytes = size_t{4} << 20;

// A run that was copied with cp -l or cp -s shares its logs with the run that it came from.
void unshare(const std::string& path, int64_t length) {
  struct stat own {};
  if (retry_call(path, [&] { return ::lstat(path.c_str(), &own); }) != 0) return;
  if (!S_ISLNK(own.st_mode) && own.st_nlink == 1) return;
  const auto status = status_of(path);
  if (status && S_ISREG(status->st_mode) && status->st_size > 0)
    write_atomically(path, read_text(path, length));
}

}  // namespace

AppendFile::AppendFile(std::string path, int64_t length)
    : path_(std::move(path)), synced_length_(length) {
  unshare(path_, length);
  retry_io([&] {
    file_ = std::make_shared<WritableFile>(path_, O_CREAT);
    file_->resize(length);
  });
}

// A descriptor that has not failed, and through which all of unsynced_ has been written.
std::shared_ptr<WritableFile> AppendFile::sound_file() {
  if (!file_) {
    auto reopened = std::make_shared<WritableFile>(path_);
    reopened->write(synced_length_, unsynced_);
    file_ = std::move(reopened);
  }
  return file_;
}

void AppendFile::append(std::string_view bytes) {
  const size_t unsynced_bytes = retry_io([&] {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<WritableFile> file = sound_file();
    file_.reset();  // unless the write succeeds
    file->write(synced_length_ + std::ssize(unsynced_), bytes);
    file_ = std::move(file);
    return unsynced_.append(bytes).size();
  });
  if (unsynced_bytes > kMostUnsyncedBytes) sync();
}

void AppendFile::sync() {
  const std::lock_guard only_sync(sync_mutex_);
  const auto attempt = [&] {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<WritableFile> file = sound_file();
    const size_t count = unsynced_.size();
    lock.unlock();
    try {
      file->sync();
    } catch (...) {
      lock.lock();
      file_.reset();
      throw;
    }
    lock.lock();
    // An append that failed meanwhile may have been given the error that was meant for this call.
    if (file != file_) return false;
    unsynced_.erase(0, count);
    synced_length_ += static_cast<int64_t>(count);
    return true;
  };
  while (!retry_io(attempt)) {
  }
}

void AppendFile::close() {
  const std::scoped_lock lock(sync_mutex_, mutex_);
  retry_io([&] {
    const std::shared_ptr<WritableFile> file = sound_file();
    file_.reset();
    file->close();
  });
}

}  // namespace simclr
