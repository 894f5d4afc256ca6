#include "io/dataset/formats/numpy_container.h"

#include "io/dataset/formats/array_header.h"
#include "io/dataset/formats/checksummed_rows.h"
#include "io/util/text.h"
#include "io/util/zip_archive.h"

namespace simclr {
namespace {

constexpr int64_t kCopyBytes = int64_t{1} << 20;
constexpr int64_t kTransposeBytes = int64_t{64} << 20;
// Deflate cannot shrink by more than this, which exposes a header that claims too much.
constexpr int64_t kBestDeflateRatio = 1032;

// Rows [first, first + count) of a Fortran-order array, in C order. The first axis is the fastest
// there, so each element of a row is one read for all of these rows.
void gather_rows(const ArrayInfo& array, int64_t first, int64_t count, std::span<std::byte> out,
                 const std::function<void(int64_t offset, std::span<std::byte>)>& read) {
  const int64_t size = array.type.bytes;
  const int64_t elements = array.row_elements();
  std::vector<std::byte> run(count * size);
  for (int64_t stored = 0; stored < elements; ++stored) {
    int64_t position = 0;
    int64_t rest = stored;
    for (int axis = 1; axis < array.rank(); ++axis) {
      position = position * array.shape[axis] + rest % array.shape[axis];
      rest /= array.shape[axis];
    }
    read((stored * array.rows() + first) * size, run);
    for (int64_t row = 0; row < count; ++row) {
      std::copy_n(&run[row * size], size, &out[(row * elements + position) * size]);
    }
  }
}

// Arrays that are each a header and then values, compressed or not.
class HeadedArrays : public Container {
 public:
  std::shared_ptr<const Rows> open_rows(const ArrayInfo& array,
                                        OpenContext& context) const override {
    const Member member = open_member(array.name);
    const ArrayHeader header = checked_header(member, array.name);
    check_read_size(array, array.row_bytes());
    std::shared_ptr<const Bytes> bytes = member.plain;
    int64_t offset = header.bytes;
    const bool reorders = header.fortran_order && array.rank() > 1;
    if (bytes && member.checksum) {
      if (!reorders && array.bytes() > context.decode_limit) {
        context.note(fmt::format(
            "{} is above --decode-limit, so its checksum is not checked at the start, and only "
            "by a process that reads all of its rows.",
            where(array.name)));
        return checksummed_rows(bytes, offset, array, *member.checksum, where(array.name));
      }
      context.peers.once_per_job([&] {
        drain(member);
        return std::string();
      });
    }
    if (!bytes) {
      bytes = decompress(array, context.peers);
      offset = 0;
      context.note(
          fmt::format("{} is compressed, so each node decodes it once, into {} of $TMPDIR.",
                      where(array.name), describe_bytes(array.bytes())));
    }
    if (reorders) {
      bytes = transpose(*bytes, offset, array, context.peers);
      offset = 0;
      context.note(
          fmt::format("{} is in Fortran order, so each node reorders it once, into {} of $TMPDIR.",
                      where(array.name), describe_bytes(array.bytes())));
    }
    return std::make_shared<ContiguousRows>(bytes, offset, array.row_bytes());
  }

  std::vector<std::byte> first_row(const ArrayInfo& array) const override {
    const Member member = open_member(array.name);
    check_read_size(array, array.row_bytes());
    if (checked_header(member, array.name).fortran_order) return {};
    std::vector<std::byte> row(array.row_bytes());
    read_fully(member, array.name, row);
    return row;
  }

  ArrayInfo read_all(const std::string& name, std::vector<std::byte>& out,
                     OpenContext* /*context*/) const override {
    const Member member = open_member(name);
    const ArrayHeader header = checked_header(member, name);
    check_read_size(header.array, header.array.bytes());
    out.resize(header.array.bytes());
    read_fully(member, name, out);
    check_ending(member, name);
    if (header.fortran_order && !out.empty()) {
      const std::vector<std::byte> stored = out;
      gather_rows(header.array, 0, header.array.rows(), out,
                  [&](int64_t offset, std::span<std::byte> run) {
                    std::copy_n(&stored[offset], run.size(), run.begin());
                  });
    }
    return header.array;
  }

 protected:
  using Container::Container;

  struct Member {
    Stream stream;
    std::shared_ptr<const Bytes> plain;  // null if it is compressed
    int64_t most_bytes = 0;
    std::optional<uint32_t> checksum;  // ZIP's, of the header and the values
  };
  virtual Member open_member(const std::string& name) const = 0;

  ArrayHeader checked_header(const Member& member, const std::string& name) const {
    ArrayHeader header = read_array_header(member.stream, where(name));
    header.array.name = name;
    if (header.array.type.kind == ElementType::Kind::kOther)
      refuse_unread(where(name), header.array);
    if (header.bytes + header.array.bytes() > member.most_bytes) {
      refuse(where(name), "is cut short: {} needs {}. Download or copy it again.",
             header.array.describe(), describe_bytes(header.array.bytes()));
    }
    return header;
  }

 private:
  void read_fully(const Member& member, const std::string& name, std::span<std::byte> out) const {
    if (member.stream(out) != out.size()) {
      refuse(where(name), "is cut short. Download or copy it again.");
    }
  }

  static void drain(const Member& member) {
    std::vector<std::byte> block(std::clamp<int64_t>(member.most_bytes, 1, kCopyBytes));
    while (member.stream(block) != 0) continue;
  }

  // The checksum is compared only on reaching the end, which damage can push further out.
  void check_ending(const Member& member, const std::string& name) const {
    if (member.plain) {
      if (member.checksum) drain(member);
      return;
    }
    std::vector<std::byte> beyond(4096);
    for (int64_t extra = 0; member.stream(beyond) != 0; extra += std::ssize(beyond)) {
      if (extra > kCopyBytes) refuse(where(name), "is longer than its header says. Copy it again.");
    }
  }

  std::shared_ptr<const Bytes> decompress(const ArrayInfo& array, const Peers& peers) const {
    return decode_once_a_node(where(array.name), array.bytes(), peers, [&](const File& file) {
      const Member member = open_member(array.name);
      checked_header(member, array.name);
      std::vector<std::byte> block;
      for (int64_t offset = 0; offset < file.size(); offset += kCopyBytes) {
        block.resize(std::min(kCopyBytes, file.size() - offset));
        read_fully(member, array.name, block);
        file.write(offset, block);
      }
      check_ending(member, array.name);
    });
  }

  std::shared_ptr<const Bytes> transpose(const Bytes& stored, int64_t start, const ArrayInfo& array,
                                         const Peers& peers) const {
    return decode_once_a_node(where(array.name), array.bytes(), peers, [&](const File& file) {
      const int64_t step = std::max<int64_t>(1, kTransposeBytes / array.row_bytes());
      std::vector<std::byte> block;
      for (int64_t first = 0; first < array.rows(); first += step) {
        const int64_t count = std::min(step, array.rows() - first);
        block.resize(count * array.row_bytes());
        gather_rows(array, first, count, block, [&](int64_t offset, std::span<std::byte> run) {
          stored.read(start + offset, run);
        });
        file.write(first * array.row_bytes(), block);
      }
    });
  }
};

class SingleArray : public HeadedArrays {
 public:
  explicit SingleArray(const std::string& path) : HeadedArrays(path) {}

  std::vector<ArrayInfo> list() const override {
    const ArrayInfo array = read_array_header(open_member("").stream, path()).array;
    return {array.unread.empty() ? checked_header(open_member(""), "").array : array};
  }

 private:
  Member open_member(const std::string& /*name*/) const override {
    auto file = std::make_shared<const File>(path());
    if (file->head(2) == "\x1f\x8b") {
      return {open_stream(path()), nullptr, kBestDeflateRatio * file->size()};
    }
    file->expect_shuffled_reads();
    return {open_stream(path()), file, file->size()};
  }
};

class Npz : public HeadedArrays {
 public:
  explicit Npz(const std::string& path)
      : HeadedArrays(path), archive_(std::make_shared<ZipArchive>(path)) {}

  std::vector<ArrayInfo> list() const override {
    std::vector<ArrayInfo> arrays;
    for (const std::string& entry : archive_->entries()) {
      if (entry.ends_with("/data.pkl")) {
        refuse(path(), "is a PyTorch pickle. Save its tensors with numpy.savez.");
      }
      if (!entry.ends_with(".npy") || last_component(entry).starts_with('.')) continue;
      const std::string name = entry.substr(0, entry.size() - 4);
      arrays.push_back(read_array_header(open_member(name).stream, where(name)).array);
      arrays.back().name = name;
    }
    if (arrays.empty()) refuse(path(), "is a ZIP archive. Unpack it, and give the folder.");
    return arrays;
  }

 private:
  Member open_member(const std::string& name) const override {
    auto member = std::make_shared<const ZipMember>(archive_, name + ".npy", where(name));
    return {[member](std::span<std::byte> out) { return member->read_next(out); },
            member->is_compressed() ? nullptr : member, member->size(), member->checksum()};
  }

  std::shared_ptr<ZipArchive> archive_;
};

}  // namespace

std::shared_ptr<const Container> open_single_array(const std::string& path) {
  return std::make_shared<SingleArray>(path);
}

std::shared_ptr<const Container> open_npz(const std::string& path) {
  return std::make_shared<Npz>(path);
}

}  // namespace simclr
