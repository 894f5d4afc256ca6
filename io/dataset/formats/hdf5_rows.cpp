// The ways to one row of an HDF5 dataset, from the fastest:
//   contiguous                        pread, with no call into HDF5
//   slow to shuffle, but small        decoded once a node, then the same
//   a compressed chunk a row          the chunk is fetched, and inflated outside the lock
//   compressed chunks of many rows    a cache of the last two slabs, which serves reads in order
//   anything else                     H5Dread
#include <lzf.h>
#include <zlib.h>

#include <array>
#include <mutex>

#include "io/dataset/formats/hdf5_array.h"
#include "io/hdf5/driver.h"

namespace simclr {
namespace {

using hdf5::Handle;
using hdf5::Lock;

constexpr int64_t kSmallestSlabBytes = int64_t{4} << 20;
constexpr int64_t kLargestSlabBytes = int64_t{256} << 20;
// A layout is slow beyond this many rows decompressed, or chunks visited, for one row.
constexpr int64_t kTolerableWaste = 4;

struct Chunking {
  int64_t rows = 1;
  int64_t chunks_a_row = 1;
  bool exactly_a_row = false;
  std::vector<H5Z_filter_t> filters;  // in the order that they were applied

  bool compressed() const { return !filters.empty(); }
};

Chunking chunking_of(const ArrayInfo& info, const Handle& creation) {
  Chunking chunking;
  std::vector<hsize_t> chunk(info.rank());
  if (H5Pget_layout(creation.get()) != H5D_CHUNKED ||
      H5Pget_chunk(creation.get(), info.rank(), chunk.data()) != info.rank()) {
    return chunking;
  }
  chunking.rows = std::clamp<int64_t>(chunk[0], 1, info.rows());
  chunking.exactly_a_row = chunk[0] == 1;
  for (int axis = 1; axis < info.rank(); ++axis) {
    const int64_t side = std::max<int64_t>(chunk[axis], 1);
    chunking.chunks_a_row *= (info.shape[axis] + side - 1) / side;
    chunking.exactly_a_row &= side == info.shape[axis];
  }
  for (int i = 0; i < H5Pget_nfilters(creation.get()); ++i) {
    chunking.filters.push_back(
        H5Pget_filter2(creation.get(), i, nullptr, nullptr, nullptr, 0, nullptr, nullptr));
  }
  return chunking;
}

// Whole chunks' rows if they fit, so that each chunk is decompressed once.
int64_t slab_rows(const ArrayInfo& info, const Chunking& chunking, int64_t least_bytes) {
  const int64_t chunks = std::max<int64_t>(1, least_bytes / (chunking.rows * info.row_bytes()));
  return std::clamp<int64_t>(kLargestSlabBytes / info.row_bytes(), 1, chunks * chunking.rows);
}

class LibraryRows : public Rows {
 public:
  explicit LibraryRows(Hdf5Array array) : array_(std::move(array)) {}

  void read(int64_t row, std::vector<std::byte>& out) const override { array_.read_row(row, out); }

 private:
  Hdf5Array array_;
};

class RawChunkRows : public Rows {
 public:
  static bool can_undo(H5Z_filter_t filter) {
    return filter == H5Z_FILTER_DEFLATE || filter == H5Z_FILTER_SHUFFLE || filter == kLzfFilter;
  }

  RawChunkRows(Hdf5Array array, std::vector<H5Z_filter_t> filters)
      : array_(std::move(array)), filters_(std::move(filters)) {}

  void read(int64_t row, std::vector<std::byte>& out) const override {
    uint32_t skipped = 0;
    bool fetched = false;
    hdf5::run_retried(array_.where(), [&] { fetched = fetch(row, out, skipped); });
    if (!fetched) return array_.read(row, 1, out);
    std::vector<std::byte> input;
    bool sound = true;
    for (size_t i = filters_.size(); sound && i-- > 0;) {
      if ((skipped >> i & 1) != 0) continue;
      std::swap(input, out);
      out.resize(array_.info().row_bytes());
      sound = undo(filters_[i], input, out);
    }
    // HDF5 then either explains the damage, or knows a pipeline that this does not.
    if (!sound || std::ssize(out) != array_.info().row_bytes()) array_.read(row, 1, out);
  }

 private:
  // False for a chunk that was never written.
  bool fetch(int64_t row, std::vector<std::byte>& out, uint32_t& skipped) const {
    const std::array<hsize_t, H5S_MAX_RANK> corner{static_cast<hsize_t>(row)};
    const hid_t dataset = array_.dataset().get();
    hsize_t bytes = 0;
    if (H5Dget_chunk_storage_size(dataset, corner.data(), &bytes) < 0 || bytes == 0 ||
        bytes > 2 * static_cast<hsize_t>(array_.info().row_bytes()) + 1024) {
      return false;
    }
    out.resize(bytes);
#if H5_VERSION_GE(2, 0, 0)
    size_t room = out.size();
    return H5Dread_chunk2(dataset, H5P_DEFAULT, corner.data(), &skipped, out.data(), &room) >= 0;
#else
    return H5Dread_chunk(dataset, H5P_DEFAULT, corner.data(), &skipped, out.data()) >= 0;
#endif
  }

  bool undo(H5Z_filter_t filter, std::span<const std::byte> input, std::span<std::byte> out) const {
    if (filter == kLzfFilter) {
      return lzf_decompress(input.data(), input.size(), out.data(), out.size()) == out.size();
    }
    if (filter == H5Z_FILTER_DEFLATE) {
      uLongf count = out.size();
      return uncompress(reinterpret_cast<Bytef*>(out.data()), &count,
                        reinterpret_cast<const Bytef*>(input.data()), input.size()) == Z_OK &&
             count == out.size();
    }
    if (input.size() != out.size()) return false;
    const int64_t size = array_.info().type.bytes;
    const int64_t elements = array_.info().row_elements();
    for (int64_t byte = 0; byte < size; ++byte) {
      for (int64_t i = 0; i < elements; ++i) out[i * size + byte] = input[byte * elements + i];
    }
    return true;
  }

  Hdf5Array array_;
  std::vector<H5Z_filter_t> filters_;
};

class SlabRows : public Rows {
 public:
  SlabRows(Hdf5Array array, const Chunking& chunking)
      : array_(std::move(array)),
        rows_(slab_rows(array_.info(), chunking, 0)),
        bytes_a_seek_(chunking.rows * array_.info().row_bytes()) {}

  int64_t bytes_a_seek() const override { return bytes_a_seek_; }

  void read(int64_t row, std::vector<std::byte>& out) const override {
    const std::lock_guard lock(mutex_);
    const int64_t first = row / rows_ * rows_;
    if (newer_.first != first) std::swap(newer_, older_);
    if (newer_.first != first) {
      newer_.first = -1;
      array_.read(first, std::min(rows_, array_.info().rows() - first), newer_.bytes);
      newer_.first = first;
    }
    const auto start = newer_.bytes.begin() + (row - first) * array_.info().row_bytes();
    out.assign(start, start + array_.info().row_bytes());
  }

 private:
  struct Slab {
    int64_t first = -1;
    std::vector<std::byte> bytes;
  };

  Hdf5Array array_;
  int64_t rows_;
  int64_t bytes_a_seek_;
  mutable std::mutex mutex_;
  // Two, because threads that read in order straddle a boundary.
  mutable Slab newer_;
  mutable Slab older_;
};

// Null unless the values lie in one run of a file. The offset counts a user block in.
std::shared_ptr<const Rows> contiguous_rows(const Hdf5Array& array) {
  const Lock lock;
  const hid_t dataset = array.dataset().get();
  const Handle creation(H5Dget_create_plist(dataset));
  if (H5Pget_layout(creation.get()) != H5D_CONTIGUOUS ||
      H5Pget_external_count(creation.get()) != 0) {
    return nullptr;
  }
  const haddr_t offset = H5Dget_offset(dataset);
  if (offset == HADDR_UNDEF || !array.is_stored_as_read()) return nullptr;
  const auto file = std::make_shared<const File>(array.file_name());
  if (offset > static_cast<haddr_t>(file->size()) ||
      array.info().bytes() > file->size() - static_cast<int64_t>(offset)) {
    refuse(array.where(), "is cut short. Download or copy the file again.");
  }
  file->expect_shuffled_reads();
  return std::make_shared<ContiguousRows>(file, offset, array.info().row_bytes());
}

std::shared_ptr<const Rows> decoded_rows(const Hdf5Array& array, const Chunking& chunking,
                                         const Peers& peers) {
  const ArrayInfo& info = array.info();
  const auto file = decode_once_a_node(array.where(), info.bytes(), peers, [&](const File& out) {
    const int64_t step = slab_rows(info, chunking, kSmallestSlabBytes);
    std::vector<std::byte> slab;
    for (int64_t first = 0; first < info.rows(); first += step) {
      array.read(first, std::min(step, info.rows() - first), slab);
      out.write(first * info.row_bytes(), slab);
    }
  });
  return std::make_shared<ContiguousRows>(file, 0, info.row_bytes());
}

}  // namespace

std::shared_ptr<const Rows> open_hdf5_rows(Hdf5Array array, OpenContext& context) {
  const ArrayInfo info = array.info();
  if (info.type.variable || info.bytes() == 0)
    return std::make_shared<LibraryRows>(std::move(array));
  if (std::shared_ptr<const Rows> rows = contiguous_rows(array)) return rows;
  const Chunking chunking = [&] {
    const Lock lock;
    return chunking_of(info, Handle(H5Dget_create_plist(array.dataset().get())));
  }();
  const bool wasteful = chunking.compressed() && chunking.rows > kTolerableWaste;
  const bool scattered = chunking.chunks_a_row > kTolerableWaste;
  if ((chunking.compressed() || scattered) && info.bytes() <= context.decode_limit) {
    context.note(fmt::format("{} is {}, so each node decodes it once, into {} of $TMPDIR.",
                             array.where(), chunking.compressed() ? "compressed" : "finely chunked",
                             describe_bytes(info.bytes())));
    return decoded_rows(array, chunking, context.peers);
  }
  if (wasteful || scattered) {
    context.warn(fmt::format(
        "{}: its chunks make shuffled reads slow: each image {}. Convert it once with `trainer "
        "pack`.",
        array.where(),
        wasteful ? fmt::format("means decompressing {} ({} images)",
                               describe_bytes(chunking.rows * info.row_bytes()), chunking.rows)
                 : fmt::format("is spread over {} chunks", chunking.chunks_a_row)));
  }
  if (chunking.compressed() && chunking.rows > 1) {
    return std::make_shared<SlabRows>(std::move(array), chunking);
  }
  if (chunking.compressed() && chunking.exactly_a_row && array.is_stored_as_read() &&
      std::all_of(chunking.filters.begin(), chunking.filters.end(), RawChunkRows::can_undo)) {
    return std::make_shared<RawChunkRows>(std::move(array), chunking.filters);
  }
  return std::make_shared<LibraryRows>(std::move(array));
}

}  // namespace simclr
