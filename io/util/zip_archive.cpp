#include "io/util/zip_archive.h"

#include "io/util/refuse.h"

namespace simclr {
namespace {

std::string method_name(int method) {
  constexpr std::pair<int, const char*> kMethods[] = {
      {9, "Deflate64"}, {12, "bzip2"}, {14, "LZMA"}, {93, "Zstandard"}, {95, "XZ"}, {98, "PPMd"}};
  for (const auto& [number, name] : kMethods) {
    if (number == method) return name;
  }
  return fmt::format("ZIP method {}", method);
}

}  // namespace

ZipArchive::ZipArchive(const std::string& path) : file_(path) {
  zip_source_t* source = zip_source_function_create(serve, this, nullptr);
  if (source == nullptr) throw std::bad_alloc();
  zip_error_t error;
  zip_error_init(&error);
  zip_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
  const bool is_split = zip_error_code_zip(&error) == ZIP_ER_MULTIDISK;
  zip_error_fini(&error);
  if (!zip_) zip_source_free(source);
  rethrow_failure();
  if (is_split) refuse(path, "is one part of a split ZIP file. Join the parts, with zip -s 0.");
  if (!zip_) refuse(path, "is a damaged or incomplete ZIP file. Download it again.");
}

std::vector<std::string> ZipArchive::entries() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (zip_int64_t index = 0; index < zip_get_num_entries(zip_.get(), 0); ++index) {
    if (const char* name = zip_get_name(zip_.get(), index, 0)) names.emplace_back(name);
  }
  return names;
}

zip_int64_t ZipArchive::serve(void* self, void* data, zip_uint64_t length,
                              zip_source_cmd_t command) {
  ZipArchive& archive = *static_cast<ZipArchive*>(self);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_STAT: {
      auto& status = *static_cast<zip_stat_t*>(data);
      status.size = archive.file_.size();
      status.valid |= ZIP_STAT_SIZE;
      return sizeof(status);
    }
    case ZIP_SOURCE_OPEN:
      archive.position_ = 0;
      return 0;
    case ZIP_SOURCE_READ:
      return archive.read({static_cast<std::byte*>(data), length});
    case ZIP_SOURCE_SEEK: {
      const zip_int64_t position = zip_source_seek_compute_offset(
          archive.position_, archive.file_.size(), data, length, &archive.error_);
      if (position < 0) return -1;
      archive.position_ = position;
      return 0;
    }
    case ZIP_SOURCE_TELL:
      return archive.position_;
    case ZIP_SOURCE_ERROR:
      return zip_error_to_data(&archive.error_, data, length);
    default:  // to close and to free
      return 0;
  }
}

zip_int64_t ZipArchive::read(std::span<std::byte> out) {
  out = out.first(std::min(std::ssize(out), file_.size() - position_));
  try {
    rethrow_failure();
    file_.read(position_, out);
  } catch (...) {
    failure_ = std::current_exception();
    zip_error_set(&error_, ZIP_ER_READ, 0);
    return -1;
  }
  position_ += std::ssize(out);
  return std::ssize(out);
}

void ZipArchive::rethrow_failure() const {
  if (failure_) std::rethrow_exception(failure_);
}

ZipMember::ZipMember(std::shared_ptr<ZipArchive> archive, const std::string& entry,
                     std::string where)
    : archive_(std::move(archive)), where_(std::move(where)) {
  const std::lock_guard lock(archive_->mutex_);
  zip_t* zip = archive_->zip_.get();
  if (zip_stat(zip, entry.c_str(), 0, &status_) == 0) file_ = zip_fopen(zip, entry.c_str(), 0);
  if (file_ != nullptr) return;
  archive_->rethrow_failure();
  const int code = zip_error_code_zip(zip_get_error(zip));
  if (code == ZIP_ER_NOPASSWD || code == ZIP_ER_ENCRNOTSUPP) {
    refuse(where_, "is encrypted, which is not read. Unpack the file with its password.");
  }
  if (code == ZIP_ER_COMPNOTSUPP) {
    refuse(where_,
           "is compressed with {}, which this build of libzip does not read. Save it with "
           "numpy.savez or numpy.savez_compressed.",
           method_name(status_.comp_method));
  }
  fail(zip_strerror(zip));
}

ZipMember::~ZipMember() {
  const std::lock_guard lock(archive_->mutex_);
  zip_fclose(file_);
}

void ZipMember::read(int64_t offset, std::span<std::byte> out) const {
  const std::lock_guard lock(archive_->mutex_);
  if (zip_fseek(file_, offset, SEEK_SET) != 0 ||
      zip_fread(file_, out.data(), out.size()) != std::ssize(out)) {
    fail(zip_file_strerror(file_));
  }
}

size_t ZipMember::read_next(std::span<std::byte> out) const {
  const std::lock_guard lock(archive_->mutex_);
  const zip_int64_t count = zip_fread(file_, out.data(), out.size());
  archive_->rethrow_failure();  // libzip gives a short count for a read that fails part-way
  if (count < 0) fail(zip_file_strerror(file_));
  return count;
}

void ZipMember::fail(const char* cause) const {
  archive_->rethrow_failure();
  refuse(where_, "cannot be read ({}). Download or copy the file again.", cause);
}

}  // namespace simclr
