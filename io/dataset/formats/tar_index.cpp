#include "io/dataset/formats/tar_index.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <clocale>
#include <exception>
#include <unordered_map>

#include "io/util/refuse.h"

namespace simclr {
namespace {

constexpr int64_t kTarBlock = 512;
// Writers pad an archive to their record size, which is 10 KiB unless they are told otherwise.
constexpr int64_t kLongestPadding = 4 << 20;

std::string without_dot(std::string_view name) {
  while (name.starts_with("./")) name.remove_prefix(2);
  return std::string(name);
}

// libarchive gives PAX names in the thread's character set.
class Utf8Locale {
 public:
  Utf8Locale() {
    static const auto utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    previous_ = ::uselocale(utf8);
  }
  ~Utf8Locale() { ::uselocale(previous_); }
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;

 private:
  locale_t previous_;
};

// Feeds libarchive through File, which retries I/O errors.
struct TarInput {
  static la_ssize_t read(archive* /*reader*/, void* handle, const void** start) {
    TarInput& input = *static_cast<TarInput*>(handle);
    const int64_t count = std::min(std::ssize(input.buffer), input.file.size() - input.position);
    try {
      input.file.read(input.position, std::span(input.buffer).first(count));
    } catch (...) {
      input.failure = std::current_exception();
      return ARCHIVE_FATAL;
    }
    input.position += count;
    *start = input.buffer.data();
    return count;
  }

  static la_int64_t skip(archive* /*reader*/, void* handle, la_int64_t count) {
    TarInput& input = *static_cast<TarInput*>(handle);
    count = std::min<int64_t>(count, input.file.size() - input.position);
    input.position += count;
    return count;
  }

  const File& file;
  int64_t position = 0;
  std::array<std::byte, 8 * kTarBlock> buffer{};
  std::exception_ptr failure;
};

}  // namespace

std::vector<TarMember> index_tar(const File& file, const std::string& path) {
  const Utf8Locale utf8;
  TarInput input{file};
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  if (!reader) throw std::bad_alloc();
  const auto check = [&](bool sound, int64_t offset) {
    if (input.failure) std::rethrow_exception(input.failure);
    if (!sound) refuse(path, "is damaged or cut short at byte {}. Download it again.", offset);
  };
  archive_read_support_format_tar(reader.get());
  // Otherwise all but the first of several archives that were joined with cat would be lost.
  archive_read_set_format_option(reader.get(), "tar", "read_concatenated_archives", "1");
  check(archive_read_open2(reader.get(), &input, nullptr, TarInput::read, TarInput::skip,
                           nullptr) == ARCHIVE_OK,
        0);

  std::vector<TarMember> members;
  std::unordered_map<std::string, std::optional<Extent>> by_name;
  int64_t end = 0;  // of the last entry
  for (archive_entry* entry = nullptr;;) {
    const int status = archive_read_next_header(reader.get(), &entry);
    if (status == ARCHIVE_EOF) break;
    // A name that is not UTF-8 is kept as it is. Other warnings are of PAX records that were lost.
    const bool is_sound =
        status == ARCHIVE_OK || (status == ARCHIVE_WARN && archive_errno(reader.get()) == EILSEQ);
    check(is_sound && archive_entry_pathname(entry) != nullptr, end);
    TarMember member{without_dot(archive_entry_pathname(entry))};
    const int64_t offset = archive_filter_bytes(reader.get(), 0);
    const char* target = archive_entry_hardlink(entry);
    const auto type = archive_entry_filetype(entry);
    if (target != nullptr && archive_entry_size(entry) == 0) {
      if (const auto found = by_name.find(without_dot(target)); found != by_name.end())
        member.extent = found->second;
    } else if ((type == AE_IFREG || target != nullptr) && archive_entry_sparse_count(entry) == 0) {
      member.extent = Extent{offset, archive_entry_size(entry)};
      check(member.extent->size >= 0 && member.extent->size <= file.size() - offset, file.size());
    }
    check(archive_read_data_skip(reader.get()) == ARCHIVE_OK, file.size());
    end = archive_filter_bytes(reader.get(), 0);
    if (target == nullptr && type != AE_IFREG && type != AE_IFLNK) continue;
    by_name[member.name] = member.extent;
    members.push_back(std::move(member));
  }
  // An archive that was cut between two members lacks only the empty blocks at its end. A download
  // that reserved its space first ends in far more of them.
  check(file.size() - end >= kTarBlock && file.size() - end <= kLongestPadding, end);
  return members;
}

}  // namespace simclr
