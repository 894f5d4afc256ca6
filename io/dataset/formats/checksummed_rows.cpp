// A CRC is linear: that of the whole is the exclusive or of its blocks' CRCs, each advanced by the
// number of bytes that follow it.
#include "io/dataset/formats/checksummed_rows.h"

#include <zlib.h>

#include <atomic>

namespace simclr {
namespace {

constexpr int64_t kChecksumBlockBytes = int64_t{1} << 20;

class ChecksummedRows : public ContiguousRows {
 public:
  ChecksummedRows(std::shared_ptr<const Bytes> bytes, int64_t offset, const ArrayInfo& array,
                  uint32_t checksum, std::string where)
      : ContiguousRows(bytes, offset, array.row_bytes()),
        bytes_(std::move(bytes)),
        values_start_(offset),
        values_end_(offset + array.bytes()),
        where_(std::move(where)),
        seen_(array.rows()),
        unseen_(array.rows()),
        remainder_(checksum) {}

  void read(int64_t row, std::vector<std::byte>& out) const override {
    ContiguousRows::read(row, out);
    if (seen_[row].exchange(true)) return;
    remainder_ ^= share(values_start_ + row * std::ssize(out), out);
    if (--unseen_ > 0) return;
    if (remainder_ != (share(0, values_start_) ^ share(values_end_, bytes_->size()))) {
      refuse(where_, "cannot be read (CRC error). Download or copy the file again.");
    }
  }

 private:
  uint32_t share(int64_t offset, std::span<const std::byte> block) const {
    const uLong own = crc32_z(0, reinterpret_cast<const Bytef*>(block.data()), block.size());
    return crc32_combine(own, 0, bytes_->size() - offset - std::ssize(block));
  }

  uint32_t share(int64_t first, int64_t end) const {
    uint32_t sum = 0;
    std::vector<std::byte> block;
    for (; first < end; first += kChecksumBlockBytes) {
      block.resize(std::min(kChecksumBlockBytes, end - first));
      bytes_->read(first, block);
      sum ^= share(first, block);
    }
    return sum;
  }

  std::shared_ptr<const Bytes> bytes_;
  int64_t values_start_;
  int64_t values_end_;
  std::string where_;
  mutable std::vector<std::atomic<bool>> seen_;
  mutable std::atomic<int64_t> unseen_;
  mutable std::atomic<uint32_t> remainder_;
};

}  // namespace

std::shared_ptr<const Rows> checksummed_rows(std::shared_ptr<const Bytes> bytes, int64_t offset,
                                             const ArrayInfo& array, uint32_t checksum,
                                             std::string where) {
  return std::make_shared<ChecksummedRows>(std::move(bytes), offset, array, checksum,
                                           std::move(where));
}

}  // namespace simclr
