// The members of a ZIP file. libzip is not thread-safe, so an archive and its members share a lock.
#pragma once

#include <zip.h>

#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "io/util/bytes.h"

namespace simclr {

// libzip reads through a File, which outlasts transient errors. Its own reader would report them as
// damage, and never read that member again.
class ZipArchive {
 public:
  explicit ZipArchive(const std::string& path);

  std::vector<std::string> entries() const;

 private:
  friend class ZipMember;

  static zip_int64_t serve(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command);
  zip_int64_t read(std::span<std::byte> out);
  // After each call into libzip that reads.
  void rethrow_failure() const;

  File file_;
  int64_t position_ = 0;
  std::exception_ptr failure_;
  zip_error_t error_{};
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
  mutable std::mutex mutex_;
};

class ZipMember : public Bytes {
 public:
  ZipMember(std::shared_ptr<ZipArchive> archive, const std::string& entry, std::string where);
  ~ZipMember() override;
  ZipMember(const ZipMember&) = delete;
  ZipMember& operator=(const ZipMember&) = delete;

  bool is_compressed() const { return status_.comp_method != ZIP_CM_STORE; }
  int64_t size() const override { return static_cast<int64_t>(status_.size); }
  uint32_t checksum() const { return status_.crc; }

  // Unless it is compressed. It does not check the checksum.
  void read(int64_t offset, std::span<std::byte> out) const override;
  // See Stream. A read at the end checks the checksum.
  size_t read_next(std::span<std::byte> out) const;

 private:
  [[noreturn]] void fail(const char* cause) const;

  std::shared_ptr<ZipArchive> archive_;
  std::string where_;
  zip_stat_t status_{};
  zip_file_t* file_ = nullptr;
};

}  // namespace simclr
