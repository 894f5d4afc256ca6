// A file of named arrays: HDF5 or .npz, or .npy or IDX with their one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/dataset/open_context.h"
#include "io/image/element.h"
#include "io/util/bytes.h"
#include "io/util/file_kind.h"

namespace simclr {

struct ArrayInfo {
  std::string name;  // with no leading slash; empty for a file's only array
  std::vector<int64_t> shape;
  ElementType type;
  // What the file declares about the axes.
  bool column_major = false;             // its writer, such as MATLAB, sees them in reverse
  std::vector<std::string> axis_labels;  // one an axis, or none
  // For the kind kOther: what it holds, such as "complex numbers". It points to a literal.
  std::string_view unread;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t rows() const { return shape.empty() ? 1 : shape[0]; }
  // These stop growing at 2^60, so a header cannot make them overflow.
  int64_t row_elements() const;
  int64_t row_bytes() const;
  int64_t bytes() const;
  // Such as "uint8 [209, 64, 64, 3]".
  std::string describe() const;
};

// An array's first axis, for any number of threads. A row is as it is stored, but in C order; that
// of a variable-length array is its one sequence.
class Rows {
 public:
  virtual ~Rows() = default;
  virtual void read(int64_t row, std::vector<std::byte>& out) const = 0;
  // See StoredImages.
  virtual int64_t bytes_a_seek() const { return 0; }
};

class ContiguousRows : public Rows {
 public:
  ContiguousRows(std::shared_ptr<const Bytes> bytes, int64_t offset, int64_t row_bytes)
      : bytes_(std::move(bytes)), offset_(offset), row_bytes_(row_bytes) {}

  void read(int64_t row, std::vector<std::byte>& out) const override {
    out.resize(row_bytes_);
    bytes_->read(offset_ + row * row_bytes_, out);
  }

 private:
  std::shared_ptr<const Bytes> bytes_;
  int64_t offset_;
  int64_t row_bytes_;
};

struct RowRange {
  std::string split;
  int64_t first = 0;
  int64_t count = 0;
};

class Container {
 public:
  virtual ~Container() = default;

  const std::string& path() const { return path_; }
  std::string where(std::string_view array) const;

  // In a group of thousands of arrays most are not opened, and borrow a neighbour's shape.
  virtual std::vector<ArrayInfo> list() const = 0;

  // Ready for shuffled reads. It may decode the array first, so all peers must call it.
  virtual std::shared_ptr<const Rows> open_rows(const ArrayInfo& array,
                                                OpenContext& context) const = 0;

  // For a look at what an array holds; nothing else is decoded.
  virtual std::vector<std::byte> first_row(const ArrayInfo& array) const = 0;

  // All of a small array, in C order; read_all() returns its true shape and type. A part that was
  // never written is a warning in `context`, or an error without one. Peers are not involved.
  virtual ArrayInfo read_all(const std::string& name, std::vector<std::byte>& out,
                             OpenContext* context = nullptr) const = 0;
  virtual std::vector<std::string> read_strings(const ArrayInfo& array,
                                                OpenContext* context = nullptr) const;
  std::vector<double> read_numbers(const ArrayInfo& array, OpenContext* context = nullptr) const;

  // The further files that the arrays listed or read so far take their values from. It may open
  // each of them, so one peer should call it for all.
  virtual std::vector<std::string> linked_files() const { return {}; }

  // The splits of a file that keeps them as ranges of one array, as Fuel's files do.
  virtual std::vector<RowRange> row_splits(const ArrayInfo& /*array*/) const { return {}; }
  // Whether `trainer pack` wrote it, so that its pixels span their type's whole range.
  virtual bool is_packed() const { return false; }
  // Of the file itself. Empty if there is none, or it is not text.
  virtual std::string text_attribute(const char* /*name*/) const { return {}; }

 protected:
  explicit Container(std::string path) : path_(std::move(path)) {}
  // Refuses more than kMaxReadBytes.
  void check_read_size(const ArrayInfo& array, int64_t bytes) const;

 private:
  std::string path_;
};

// For an array of the kind kOther.
[[noreturn]] void refuse_unread(const std::string& where, const ArrayInfo& array);

// One element of a text array, as UTF-8.
std::string decode_text(std::span<const std::byte> element, const ElementType& type);

// Null if this kind of file is not a container.
std::shared_ptr<const Container> open_container(const std::string& path, FileKind kind);

}  // namespace simclr
