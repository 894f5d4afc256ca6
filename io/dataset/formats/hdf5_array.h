// One HDF5 dataset as an array.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/dataset/formats/container.h"
#include "io/hdf5/handles.h"

namespace simclr {

class Hdf5Array {
 public:
  Hdf5Array(const hdf5::Handle& file, const std::string& name, std::string where);

  const ArrayInfo& info() const { return info_; }
  const std::string& where() const { return where_; }
  const hdf5::Handle& dataset() const { return dataset_; }
  // Whether the stored bytes already have info().type, so that they can be read without HDF5.
  bool is_stored_as_read() const { return stored_as_read_; }

  // Of fixed-size elements.
  void read(int64_t first_row, int64_t rows, std::vector<std::byte>& out) const;
  // Of variable-length elements; one sequence a row.
  std::vector<std::string> read_sequences(int64_t first_row, int64_t rows) const;

  // Of either.
  void read_row(int64_t row, std::vector<std::byte>& out) const;

  // Names a missing filter if that is the cause.
  [[noreturn]] void refuse_failed_read() const;

 private:
  void read_into(int64_t first_row, int64_t rows, void* out) const;

  std::string where_;
  hdf5::Handle dataset_;
  hdf5::Handle memory_type_;
  ArrayInfo info_;
  bool stored_as_read_ = true;
};

// Lets HDF5 read the LZF filter, which is h5py's and not part of the library.
void register_lzf_filter();
inline constexpr H5Z_filter_t kLzfFilter = 32000;

// The fastest way to single rows that the dataset's layout allows.
std::shared_ptr<const Rows> open_hdf5_rows(Hdf5Array array, OpenContext& context);

}  // namespace simclr
